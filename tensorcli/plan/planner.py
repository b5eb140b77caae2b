"""Run a graph in rounds. Each round is one pass that serves every job that is ready on the same grid."""

from collections import Counter
from collections.abc import Collection, Generator, Iterable, Sequence
from contextlib import closing
from functools import partial
from itertools import compress
from math import prod
from typing import NamedTuple

import numpy as np

from tensorcli.core.regions import Shape
from tensorcli.core.sparse import Scattered, Sparse
from tensorcli.core.tensor import Array, InMemory, Sink
from tensorcli.core.workspace import Workspace
from tensorcli.plan import graph
from tensorcli.plan.graph import Lanes, Node, Reduce, Reshape, Source, walk
from tensorcli.plan.jobs import Fold, Job, Write, compute_all, visit_all
from tensorcli.plan.needs import Demands, Needs, choose_blocking, combined, no_needs, run_shape
from tensorcli.plan.schedule import Schedule
from tensorcli.plan.survey import Survey
from tensorcli.plan.sweep import Visit, make_pass, spool_unless_in_order

# Writes to memory can be this much shorter than those to a file.
MEMORY_SHORTENING = 512
# If reads and writes of a useful length take a block of more than so many tiles, a copy in memory is cheaper.
CROSSING_TILES = 4


class Goal(NamedTuple):
    """A node to write to `sinks` or, without any, to keep for later passes."""

    node: Node
    sinks: tuple[Sink, ...] = ()

    @property
    def folds(self) -> bool:
        return isinstance(self.node, Reduce)

    @property
    def visited(self) -> Node:
        """The node whose blocks the pass goes through."""
        return self.node.args[0] if self.folds else self.node


class Planner:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._replacements = graph.Replacements()
        self.resolve, self.args_of = self._replacements.resolve, self._replacements.args_of
        self._surveyed: Survey | None = None  # the latest, while it holds
        self.fused: set[Node] = set()  # lane kernels that are as well placed as they can be
        self._dense: set[Node] = set()  # reductions of sparse tensors that need every element after all

    def write(self, goals: Iterable[Goal]) -> None:
        for pending in self._related([goal for goal in goals if goal.node.size]):
            while pending:
                finished = self._round(pending, [])
                pending = [goal for goal in pending if goal not in finished]

    def _related(self, goals: Sequence[Goal]) -> list[list[Goal]]:
        """Groups that share no input. Each round surveys all that is pending, which is too slow for thousands."""
        if len(goals) <= 8:
            return [list(goals)]
        inputs = [{source.tensor.stream or source for source in self.sources([goal.node])} for goal in goals]
        readers = Counter(each for own in inputs for each in own)
        alone = [all(readers[each] == 1 for each in own) for own in inputs]
        sharing = [goal for goal, is_alone in zip(goals, alone, strict=True) if not is_alone]
        return [sharing, *([goal] for goal in compress(goals, alone))]

    def keep(self, nodes: Sequence[Node]) -> list[Node]:
        """Compute nodes into memory or scratch, row-major, and give the nodes that read them back."""
        stores = {node: self.workspace.store(node.shape, node.dtype) for node in dict.fromkeys(nodes)}
        self.write(Goal(node, (store,)) for node, store in stores.items())
        return [Source(stores[node]) for node in nodes]

    def compute(self, nodes: Sequence[Node]) -> list[Array]:
        """Small results, as arrays."""
        results = [InMemory(np.empty(node.shape, node.dtype)) for node in nodes]
        self.write(Goal(node, (result,)) for node, result in zip(nodes, results, strict=True))
        return [result.array for result in results]

    def sweep[Result](
        self, nodes: Sequence[Node], visit: Visit[Result], demands: Demands, whole: Shape = (), run: Shape = ()
    ) -> Generator[Result]:
        """Visit the blocks of nodes of one shape. The blocks are at least `whole` and, if they can be, `run`."""
        if nodes[0].size:
            self.prepare(nodes)
            least = no_needs(nodes[0].shape, 1)
            yield from self._pass(
                nodes, visit, demands, least._replace(whole=whole or least.whole, run=run or least.run)
            )

    def prepare(self, nodes: Sequence[Node]) -> Survey:
        """Run the passes that `nodes` wait for."""
        if self._surveyed and all(self.resolve(node) in self._surveyed.needs for node in nodes):
            return self._surveyed
        while (survey := self.survey(nodes)).barriers:
            self._round([], nodes)
        return survey

    def survey(self, nodes: Iterable[Node]) -> Survey:
        self._surveyed = Survey(self.workspace, map(self.resolve, nodes), self.args_of, self.fused, self._dense)
        return self._surveyed

    def replace(self, node: Node, computed: Node) -> None:
        self._replacements[node], self._surveyed = computed, None

    def _replace_all(self, pairs: Iterable[tuple[Node, Node]]) -> None:
        for node, computed in pairs:
            self.replace(node, computed)

    def sources(self, nodes: Iterable[Node], ignoring: Collection[Node] = ()) -> list[Source]:
        reached = walk(map(self.resolve, nodes), lambda node: () if node in ignoring else self.args_of(node))
        return [node for node in reached if isinstance(node, Source) and node not in ignoring]

    def spool_streams(self, nodes: Iterable[Node]) -> None:
        """Copy the pipes that `nodes` read to scratch, where they can be read again and in any order."""
        for source in self.sources(nodes):
            if stream := source.tensor.stream:
                stream.spool()

    def keep_decoded(self, now: Sequence[Node], later: Iterable[Node], ignoring: Collection[Node] = ()) -> bool:
        """Decode into memory the chunked inputs that fit there, and are read whole `now` and again `later`."""
        chunked = [source for source in self.sources(now) if source.tensor.chunks and source.size <= now[0].size]
        return bool(chunked) and self._hold([source for source in self.sources(later, ignoring) if source in chunked])

    def _hold(self, sources: Sequence[Source]) -> bool:
        """Copy into memory those that fit there. Whether any did."""
        any_held = False
        for source in sources:
            if not isinstance(source.tensor, Sparse) and self.workspace.has_room(source.size * source.dtype.itemsize):
                self.spool_streams([source])  # another node may read the same pipe
                self.replace(source, self.keep([source])[0])
                any_held = True
        return any_held

    def _round(self, pending: Sequence[Goal], wanted: Sequence[Node]) -> list[Goal]:
        """Run one pass toward the `pending` goals and the `wanted` nodes. Gives the goals that it finished."""
        roots = [*(goal.node for goal in pending), *wanted]
        survey = self.survey(roots)
        for barrier in survey.barriers:
            if isinstance(barrier, Lanes | Reshape) or _is_scattered(barrier) or survey.is_sparse_reduction(barrier):
                self._spool_if_needed_again([barrier], roots, ignoring=[barrier])
                self._rework(barrier, survey)
                return []
        ready = [goal for goal in pending if self.resolve(goal.node) in survey.needs]
        candidates = [Goal(node) for node in survey.barriers]
        if len({root.shape for root in roots}) > 1:
            # Results of different shapes can still share a pass, as reductions over the grid of their input.
            for goal in list(ready):
                if reductions := self._outermost_reductions(goal.node):
                    ready.remove(goal)
                    candidates += map(Goal, reductions)
        group = self._group([*sorted(dict.fromkeys(candidates), key=lambda goal: goal.folds), *ready], survey)
        kept = [goal.node for goal in group if not goal.sinks]
        later = [*(goal.node for goal in pending if goal not in group), *wanted]
        self._spool_if_needed_again([goal.visited for goal in group], later, ignoring=kept)
        if self.keep_decoded([goal.visited for goal in group], later, kept):
            return []
        if self._turn_crossing_lanes(group, survey) or self._hold_crossing_inputs(group, survey):
            return []
        self._run(group, survey)
        return group

    def _turn_crossing_lanes(self, group: Sequence[Goal], survey: Survey) -> bool:
        """Whole lanes that lie across their output would be moved in crumbs, so they get a pass of their own."""
        workspace, nodes = self.workspace, [self.resolve(goal.node) for goal in group if not goal.folds]
        if not nodes:
            return False
        writes = self._writes(nodes[0].shape, [node.dtype.itemsize for node in nodes])
        needs = combined([writes, *(survey.needs[node] for node in nodes)])
        order = sorted(range(len(needs.whole)), key=lambda axis: needs.whole[axis] > 1)
        if order == sorted(order) or not needs.crumbles(workspace):
            return False
        self.spool_streams(nodes)
        calls = [node for node in walk(nodes, self.args_of) if isinstance(node, Lanes | Reduce)]
        if all(isinstance(call, Reduce) for call in calls):
            self._run([Goal(calls[0])], survey)
            return True
        for node, kept in zip(nodes, self.keep([graph.transpose(node, order) for node in nodes]), strict=True):
            self.replace(node, graph.untranspose(kept, order))
        return True

    def _hold_crossing_inputs(self, group: Sequence[Goal], survey: Survey) -> bool:
        """An input that lies across an output file makes short reads and writes, unless it is in memory."""
        workspace = self.workspace
        nodes = [self.resolve(node) for node, sinks in group if not all(isinstance(sink, InMemory) for sink in sinks)]
        for node in nodes:
            both = combined([writes := self._writes(node.shape, [node.dtype.itemsize]), survey.needs[node]])
            if prod(both.run) > 2 * prod(writes.run) and both.run_bytes > CROSSING_TILES * workspace.tile_bytes:
                read_whole = (source for source in self.sources([node]) if source.size == node.size)
                return self._hold([source for source in read_whole if source.tensor.order and not source.tensor.chunks])
        return False

    def _outermost_reductions(self, root: Node) -> list[Node]:
        def shrinks(node: Node) -> bool:
            return isinstance(node, Reduce) and node.args[0].size > root.size

        return [*filter(shrinks, walk([self.resolve(root)], lambda node: () if shrinks(node) else self.args_of(node)))]

    def _group(self, goals: list[Goal], survey: Survey) -> list[Goal]:
        """The first goal, and the others that its pass can serve."""
        group, shape = goals[:1], goals[0].visited.shape
        needs = survey.needs[self.resolve(goals[0].visited)]
        for goal in goals[1:]:
            if goal.visited.shape == shape:
                joint = combined([needs, own := survey.needs[self.resolve(goal.visited)]])
                lanes_cross = joint.whole_bytes > 2 * max(self.workspace.lane_bytes, needs.whole_bytes, own.whole_bytes)
                if not lanes_cross and self._open_bytes([*group, goal]) <= self.workspace.chunk_bytes:
                    group, needs = [*group, goal], joint
        return group

    def _open_bytes(self, group: Sequence[Goal], ordered: bool = False) -> int:
        """The size of the reductions that stay unfinished through a pass, as it does not follow their axes."""
        demands = self._demands(group)
        followed = None if ordered or demands.ordered else demands.reduced
        calls = [goal.node for goal in group if isinstance(goal.node, Reduce) and goal.node.axes != followed]
        return sum(call.size * dtype.itemsize for call in calls for dtype in call.dtypes)

    def _demands(self, group: Sequence[Goal]) -> Demands:
        in_order = [goal.node.dtype.itemsize for goal in group if any(sink.sequential for sink in goal.sinks)]
        calls = [goal.node for goal in group if isinstance(goal.node, Reduce)]
        return Demands(bool(in_order), sum(in_order), max(calls, key=lambda call: call.size).axes if calls else ())

    def _run(self, group: Sequence[Goal], survey: Survey) -> None:
        workspace, nodes = self.workspace, [goal.visited for goal in group]
        jobs: list[Job] = []
        computed: dict[Node, Node] = {}
        written: list[int] = []
        for node, sinks in group:
            if not sinks:
                parts = node.parts if isinstance(node, Reduce) else [node]
                stores = [workspace.store(part.shape, part.dtype) for part in parts]
                computed.update(zip(parts, map(Source, stores), strict=True))
                sinks = tuple(stores)
            jobs.append(Fold(node, sinks) if isinstance(node, Reduce) else Write(sinks))
            if not isinstance(node, Reduce):
                in_memory = all(isinstance(sink, InMemory) for sink in sinks)
                # A result that is far smaller than its input can afford shorter writes.
                weight = max(node.dtype.itemsize, int(survey.needs[self.resolve(node)].weight) // 4)
                written.append(weight * (MEMORY_SHORTENING if in_memory else 1))
        if self._open_bytes(group, ordered=True) > workspace.chunk_bytes:
            self.spool_streams(nodes)
        self._do(jobs, nodes, self._demands(group), self._writes(nodes[0].shape, written))
        self._replace_all(computed.items())

    def _writes(self, shape: Shape, itemsizes: Sequence[int]) -> Needs:
        """What it takes to write row-major outputs in runs of a useful length."""
        needs = no_needs(shape, 1)
        return needs._replace(run=run_shape(self.workspace, shape, min(itemsizes))) if itemsizes else needs

    def _do(self, jobs: Sequence[Job], nodes: Sequence[Node], demands: Demands, least: Needs) -> None:
        visit = Visit(partial(visit_all, jobs))
        if any(isinstance(job, Fold) for job in jobs):
            visit = visit._replace(on_device=partial(compute_all, jobs))
        with closing(self._pass(nodes, visit, demands, least)) as results:
            for all_notes in results:
                for job, notes in zip(jobs, all_notes, strict=True):
                    job.collect(notes)

    def _pass[Result](
        self, nodes: Sequence[Node], visit: Visit[Result], demands: Demands, least: Needs
    ) -> Generator[Result]:
        workspace, shape = self.workspace, nodes[0].shape
        survey, nodes = self.prepare(nodes), [self.resolve(node) for node in nodes]
        needs = combined([least, *(survey.needs[node] for node in nodes)])
        spanned = [axis for axis, length in enumerate(shape) if needs.whole[axis] == length]
        schedule = Schedule(nodes, self.args_of, spanned)
        if not needs.costly:  # the arrays that are live at once must share the cache and the budget
            crowding = 2 if schedule.most_live >= 3 and not demands.reduced else 1
            needs = needs._replace(weight=needs.weight * max(crowding, schedule.most_live / 16))
        if any(tensor.stream for tensor, _ in schedule.reads.values()):
            if blocking := choose_blocking(workspace, shape, needs, demands._replace(ordered=True)):
                spool_unless_in_order(schedule, shape, blocking.tile)
            else:
                self.spool_streams(nodes)
            if any(tensor.stream for tensor, _ in schedule.reads.values()):
                demands = demands._replace(ordered=True)
        if blocking := choose_blocking(workspace, shape, needs, demands):
            yield from workspace.runner.run(make_pass(workspace, schedule, shape, needs, demands, blocking, visit))
        elif demands.ordered:
            yield from self._pass(self.keep(nodes), visit, demands, least)
        else:
            for source in self.sources(nodes):
                if source.tensor.chunks:
                    self._restage(source, source.tensor.chunks)
            yield from self._pass(nodes, visit, demands, least)

    def _restage(self, source: Source, chunks: Shape) -> None:
        """Decode each chunk once into scratch, with the axes in the order that makes the longest writes."""
        order = sorted(range(len(chunks)), key=lambda axis: (chunks[axis] >= source.shape[axis], chunks[axis]))
        turned = graph.transpose(source, order)
        store = self.workspace.store(turned.shape, turned.dtype)
        self._do([Write([store])], [turned], Demands(), no_needs(turned.shape, 1))
        self.replace(source, graph.untranspose(Source(store), order))

    def _rework(self, barrier: Node, survey: Survey) -> None:
        """Replace a barrier that takes more than one plain pass."""
        from tensorcli.plan import long_lanes, one_lane, sparse, sparse_reduce  # they build on this class

        if isinstance(barrier, Reshape):
            self.replace(barrier, graph.reshape(self.keep(barrier.args)[0], barrier.shape))
        elif isinstance(barrier, Lanes):
            reworked = one_lane.sort(self, barrier) or long_lanes.rework(self, barrier, survey)
            pairs = zip(barrier.parts, reworked, strict=True)
            self._replace_all((old, new) for old, new in pairs if new is not old)
        elif isinstance(barrier, Source) and isinstance(tensor := barrier.tensor, Scattered):
            pieces = tensor.pieces(sparse.task_entries(self.workspace))
            self.replace(barrier, Source(sparse.ordered(self, tensor.name, tensor.shape, tensor.dtype, pieces)))
        elif isinstance(barrier, Reduce) and (parts := sparse_reduce.reduce(self, barrier)):
            self._replace_all(zip(barrier.parts, parts, strict=True))
        else:
            self._dense.add(barrier)

    def _spool_if_needed_again(self, now: Iterable[Node], later: Iterable[Node], ignoring: Collection[Node]) -> None:
        if streams := {source.tensor.stream for source in self.sources(now)} - {None}:
            self.spool_streams(source for source in self.sources(later, ignoring) if source.tensor.stream in streams)


def _is_scattered(node: Node) -> bool:
    return isinstance(node, Source) and isinstance(node.tensor, Scattered)
