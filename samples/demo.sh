#!/bin/sh
# The five operations on the sample files. The results go to a temporary folder.
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -R "$(dirname "$0")/." "$work"
cd "$work"

while read -r example; do
    printf '\n$ %s\n' "$example"
    sh -c "$example" </dev/null
done <<'EXAMPLES'
tensorcli sort logits.npy --top 3 -o best.npy --indices which.npy
tensorcli argmax logits.npy --axis -1 -o predictions.npy
tensorcli eval 'mean(predictions == labels)' predictions.npy labels.npy
tensorcli where -e 'min((x - d) / (f - d), axis=0) > 2' x=scan.h5:/data d=scan.h5:/dark f=scan.h5:/flat --to tsv
tensorcli csr-pack counts.h5 -o counts.npz
EXAMPLES
