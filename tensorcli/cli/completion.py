"""Completion in the shell: commands and options from click, and the names of tensors from their files."""

import click

# Each asks for the candidates of the line so far, and completes a path if there are none.
SCRIPTS = {
    "bash": """\
_tensorcli() {
    local IFS=$'\\n'
    COMPREPLY=($("$1" completion --line "${COMP_LINE:0:COMP_POINT}" --tail "$2" 2>/dev/null))
}
complete -o default -F _tensorcli tensorcli""",
    "zsh": """\
_tensorcli() {
    local -a found=(${(f)"$($words[1] completion --line "$words[1,CURRENT-1] $PREFIX" 2>/dev/null)"})
    if (( $#found )); then compadd -Q -- $found; else compset -P '[A-Za-z_]*='; _files; fi
}
compdef _tensorcli tensorcli""",
    "fish": "complete -c tensorcli -a '(tensorcli completion --line \"$(commandline -cp)\" 2>/dev/null)'",
}


@click.command("completion", no_args_is_help=True)
@click.argument("shell", type=click.Choice(list(SCRIPTS)), metavar="bash|zsh|fish", required=False)
@click.option("--line", hidden=True)
@click.option("--tail", hidden=True, help="The end of the last word that bash replaces: it splits words at : and =.")
@click.pass_context
def completion(context: click.Context, shell: str | None, line: str | None, tail: str | None) -> None:
    """Print the script that sets up completion in a shell.

    \b
      source <(tensorcli completion bash)
    """
    if shell:
        print(SCRIPTS[shell])
        return
    from click.shell_completion import ShellComplete, split_arg_string

    *before, word = split_arg_string(f"{line}\0")  # the mark makes a word of nothing
    word = word.removesuffix("\0")
    if ":" in word:
        from tensorcli.api.completion import addresses_from

        found = addresses_from(word)
    else:
        items = ShellComplete(context.find_root().command, {}, "tensorcli", "").get_completions(before[1:], word)
        option = word.partition("=")[0] + "=" if word.startswith("-") and "=" in word else ""
        found = [option + item.value for item in items if item.type == "plain"]
    for candidate in found:
        print(candidate if tail is None else tail + candidate[len(word) :])
