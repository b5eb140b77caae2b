"""Plan passes over nodes that are ready: group them, choose their blocks, and place the copies that they repay."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from math import lcm, prod, sqrt
from typing import Any

from tensorcli.core.regions import Shape, grown, rounded_up
from tensorcli.core.sparse import Sparse
from tensorcli.core.tensor import Tensor
from tensorcli.ir import cost, graph
from tensorcli.ir.graph import Call, Lanes, Node, Part, Reduce, Source, walk
from tensorcli.ir.jobs import Goal, Job, OnBlocks, Traversal, Write
from tensorcli.ir.lanes import PLACED
from tensorcli.ir.needs import Needs, combined, longest, no_needs, run_shape
from tensorcli.ir.schedule import Schedule
from tensorcli.ir.temporary import Temporary
from tensorcli.plan.blocks import choose_blocking, cut_anew, deepened
from tensorcli.plan.draft import Draft
from tensorcli.plan.steps import BlockPass
from tensorcli.plan.survey import Survey

# The length of a block along each axis, until it is known.
ROOMY_BLOCK = 1 << 16


class StartOver(Exception):
    """Nodes that were ready are no longer: some were set apart for passes of their own, or an input was copied."""


class Passes:
    def __init__(self, draft: Draft) -> None:
        self._draft, self._budget = draft, draft.budget

    def toward(self, pending: Sequence[Goal], wanted: Sequence[Node], reason: str, spares_rereads: bool = True) -> None:
        """Plan one pass for the `pending` goals that are ready, or for what the others and the `wanted` wait for."""
        draft, roots = self._draft, [*(goal.node for goal in pending), *wanted]
        waiting = draft.waiting(roots)
        survey = waiting or draft.survey(roots)
        ready = [goal for goal in pending if draft.resolve(goal.node) in survey.needs]
        candidates = [Goal(node) for node in waiting.barriers] if waiting else []
        # Results of different shapes can still share a pass, as reductions over the grid of their input.
        if len({root.shape for root in roots}) > 1:
            for goal in list(ready):
                if reductions := self._outermost_reductions(goal.node):
                    ready.remove(goal)
                    candidates += map(Goal, reductions)
        candidates = [*sorted(dict.fromkeys(candidates), key=lambda goal: goal.folds), *ready]
        group = self._group(candidates, survey)
        done = [goal if goal.sinks else goal.node for goal in group]
        is_rearranged = (
            (spares_rereads and self._spare_rereads([goal.visited for goal in group], done))
            or self._turn_crossing_lanes(group, survey)
            or self._hold_crossing_inputs(group, survey)
        )
        if not is_rearranged:
            self._write(group, survey, reason)

    def keep(self, nodes: Sequence[Node], reason: str, is_large: bool = False, is_job: bool = False) -> list[Node]:
        """Plan row-major copies of nodes that are ready, and give the nodes that read them back.

        Unless it is a job of its own, it is part of a pass that has seen to what is read again.
        """
        draft = self._draft
        stores = {node: draft.temporary(node.shape, node.dtype, is_large) for node in dict.fromkeys(nodes)}
        draft.take_unwritten()
        goals = [Goal(node, (store,)) for node, store in stores.items() if node.size]
        draft.in_hand.append(job := Write(goals))
        try:
            while pending := [goal for goal in job.goals if goal not in draft.written]:
                self.toward(pending, (), reason, spares_rereads=is_job)
        finally:
            draft.in_hand.pop()
        return [Source(stores[node]) for node in nodes]

    def visit(self, job: Job[Any], work: OnBlocks, temporaries: Sequence[Temporary]) -> None:
        """Plan the pass of an operation's job."""
        shape = job.nodes[0].shape
        self._spare_rereads(job.nodes, [job])
        least = no_needs(shape, 1)
        least = least._replace(span=work.span or least.span, run=work.run or least.run)
        self._draft.add(self._prepared_pass(job.nodes, work, work.traversal, least, job.reason), temporaries)

    # Copies that make a pass cheaper

    def _spare_rereads(self, nodes: Sequence[Node], done: Collection[Any]) -> bool:
        """Buffer the pipes that are needed again. Gives whether it decoded any such input into memory."""
        draft = self._draft
        sources = draft.sources(nodes)
        piped = draft.read_again((it for it in sources if draft.is_piped(it.tensor)), done, surely=False)
        draft.buffer((source.tensor for source in piped), "to read a pipe or a deflated member more than once")
        chunked = draft.read_again(
            (it for it in sources if (it.tensor.chunks or draft.needs(it).costly) and it.size <= nodes[0].size),
            done,
            surely=True,
        )
        return self._hold(chunked, cost.DECODING, "to decode it only once")

    def _hold(self, sources: Sequence[Source], saving: float, reason: str) -> bool:
        """Copy into memory those that fit, if that costs less than it saves for each byte. Gives whether any was."""
        draft, any_held = self._draft, False
        for source in sources if cost.cheapest({False: saving, True: cost.INTO_MEMORY}) else ():
            if not isinstance(source.tensor, Sparse) and draft.has_room(source.size * source.dtype.itemsize):
                draft.buffer(
                    [source.tensor], "to read a pipe or a deflated member more than once"
                )  # another node may read the same one
                writes = self._writes(source.shape, [source.dtype.itemsize * cost.CALLS_IN_MEMORY])
                self._copy(source, tuple(range(len(source.shape))), writes, reason)
                any_held = True
        return any_held

    def _copy(self, source: Source, order: Sequence[int], least: Needs, reason: str) -> None:
        """Replace a source by a copy, with its axes in an order."""
        draft, turned = self._draft, graph.transpose(source, order)
        store = draft.temporary(turned.shape, turned.dtype)
        made = draft.take_unwritten()
        self._draft.add(self._prepared_pass([turned], [Goal(turned, (store,))], Traversal(), least, reason), made)
        draft.replace(source, graph.untranspose(Source(store), order))

    def _turn_crossing_lanes(self, group: Sequence[Goal], survey: Survey) -> bool:
        """Whole lanes that lie across their output would be moved in crumbs, so they get a pass of their own."""
        draft, nodes = self._draft, [self._draft.resolve(goal.node) for goal in group if not goal.folds]
        if not nodes:
            return False
        writes = self._writes(nodes[0].shape, [node.dtype.itemsize for node in nodes])
        needs = combined([writes, *(survey.needs[node] for node in nodes)])
        order = sorted(range(len(needs.span)), key=lambda axis: needs.span[axis] > 1)
        if order == sorted(order) or not needs.lies_across_storage(self._budget):
            return False
        draft.buffer(
            (source.tensor for source in draft.sources(nodes)), "to read a pipe or a deflated member in any order"
        )
        calls = [node for node in walk(nodes, draft.args_of) if isinstance(node, Lanes | Reduce)]
        if all(isinstance(call, Reduce) for call in calls):
            self._write([Goal(calls[0])], survey, "")
            return True
        copies = self.keep([graph.transpose(node, order) for node in nodes], "to write each lane in one piece")
        for node, copy in zip(nodes, copies, strict=True):
            draft.replace(node, graph.untranspose(copy, order))
        return True

    def _hold_crossing_inputs(self, group: Sequence[Goal], survey: Survey) -> bool:
        """An input that lies across an output file makes short reads and writes, unless it is in memory."""
        draft, budget = self._draft, self._budget
        for node in (draft.resolve(goal.node) for goal in group if not all(sink.in_memory for sink in goal.sinks)):
            both = combined([writes := self._writes(node.shape, [node.dtype.itemsize]), survey.needs[node]])
            if prod(both.run) > 2 * prod(writes.run) and both.run_bytes > budget.tile_bytes:
                # To fit a tile, the block that would serve both is cut by the same factor each way.
                saving = 2 * cost.of_runs(budget, budget.run_bytes * sqrt(budget.tile_bytes / both.run_bytes))
                crossing = [it for it in draft.sources([node]) if it.size == node.size and it.tensor.order]
                if self._hold([it for it in crossing if not it.tensor.chunks], saving, "to read it in another order"):
                    return True
        return False

    # Which goals share a pass

    def _outermost_reductions(self, root: Node) -> list[Node]:
        def shrinks(node: Node) -> bool:
            return isinstance(node, Reduce) and node.args[0].size > root.size

        draft = self._draft
        return [*filter(shrinks, walk([draft.resolve(root)], lambda it: () if shrinks(it) else draft.args_of(it)))]

    def _group(self, goals: list[Goal], survey: Survey) -> list[Goal]:
        """The first goal, and the others that its pass can serve."""
        resolve, budget = self._draft.resolve, self._budget
        group, shape = goals[:1], goals[0].visited.shape
        needs = survey.needs[resolve(goals[0].visited)]
        for goal in goals[1:]:
            if goal.visited.shape == shape:
                joint = combined([needs, own := survey.needs[resolve(goal.visited)]])
                lanes_cross = joint.span_bytes > 2 * max(budget.lane_bytes, needs.span_bytes, own.span_bytes)
                if not lanes_cross and _open_bytes([*group, goal]) <= budget.chunk_bytes:
                    group, needs = [*group, goal], joint
        return group

    # One pass

    def _write(self, group: Sequence[Goal], survey: Survey, reason: str) -> None:
        draft, nodes = self._draft, [goal.visited for goal in group]
        goals: list[Goal] = []
        computed: dict[Node, Node] = {}
        weights: list[int] = []
        for goal in group:
            if not goal.sinks:
                parts = goal.node.parts if isinstance(goal.node, Reduce) else [goal.node]
                stores = [draft.temporary(part.shape, part.dtype) for part in parts]
                computed.update(zip(parts, map(Source, stores), strict=True))
                goal = goal._replace(sinks=tuple(stores))
            goals.append(goal)
            if not goal.folds:  # a result that is far smaller than its input can afford shorter writes
                weight = max(goal.node.dtype.itemsize, int(survey.needs[draft.resolve(goal.node)].weight) // 4)
                weights.append(weight * (cost.CALLS_IN_MEMORY if all(it.in_memory for it in goal.sinks) else 1))
        draft.take_unwritten()
        if _open_bytes(group, ordered=True) > self._budget.chunk_bytes:
            draft.buffer(
                (source.tensor for source in draft.sources(nodes)), "to read a pipe or a deflated member in any order"
            )
        if not all(goal.sinks for goal in group):
            reason = "to reduce what spans many blocks" if group[0].folds else "to compute once what many blocks need"
        least = self._writes(nodes[0].shape, weights)
        if chunks := [sink.chunks for goal in group if not goal.folds for sink in goal.sinks if sink.chunks]:
            least, nodes = self._in_whole_chunks(chunks, nodes)
        step = self._prepared_pass(nodes, goals, _traversal(group), least, reason)
        step.outputs = [*dict.fromkeys(goal.label for goal in goals if goal.label)]
        self._draft.add(step, [sink for goal in goals for sink in goal.sinks if isinstance(sink, Temporary)])
        draft.written.update(group)
        for node, source in computed.items():
            draft.replace(node, source)

    def _in_whole_chunks(self, chunks: Sequence[Shape], nodes: list[Node]) -> tuple[Needs, list[Node]]:
        """Blocks that fill the outputs' chunks. Nodes that cannot be read well in those are copied first."""
        draft, budget, shape = self._draft, self._budget, nodes[0].shape
        common = tuple(max(1, min(size, lcm(*lengths))) for size, *lengths in zip(shape, *chunks, strict=True))
        span = common if prod(common) <= 4 * prod(largest := max(chunks, key=prod)) else largest
        least, itemsize = no_needs(shape, 1)._replace(span=span), max(node.dtype.itemsize for node in nodes)
        survey = draft.survey(nodes)
        own = combined(survey.needs[draft.resolve(node)] for node in nodes)
        if own.costly:
            if combined([least, own]).span_bytes > max(budget.lane_bytes, 2 * prod(span) * itemsize, own.span_bytes):
                return self._in_whole_chunks(chunks, self.keep(nodes, "to write whole chunks"))
            return least, nodes
        # Here an eighth of the usual run will do: that is where the calls cost as much as the bytes.
        fastest_first = sorted(range(len(shape)), key=lambda axis: (own.run[axis] < shape[axis], -axis))
        unit = longest([grown((1,) * len(shape), own.run, prod(own.run) / 8, fastest_first), own.chunk])
        both = rounded_up(unit, span, shape)
        if prod(both) * own.weight <= max(budget.chunk_bytes, own.largest_chunk, 2 * prod(span) * own.weight):
            return least if own.chunk_weight else least._replace(span=both), nodes
        block, cell = cut_anew(budget, shape, own, unit, span, itemsize)
        stores, cells = [draft.temporary(shape, node.dtype) for node in nodes], least._replace(span=cell)
        for store in stores:
            store.cell, store.order = cells.span, None
        goals, made = [Goal(node, (store,)) for node, store in zip(nodes, stores, strict=True)], draft.take_unwritten()
        draft.add(self._prepared_pass(nodes, goals, Traversal(), cells, "to cut it into other chunks"), made)
        return least._replace(span=block), [*map(Source, stores)]

    def _writes(self, shape: Shape, itemsizes: Sequence[int]) -> Needs:
        """What it takes to write row-major outputs in runs of a useful length."""
        needs = no_needs(shape, 1)
        return needs._replace(run=run_shape(self._budget, shape, min(itemsizes))) if itemsizes else needs

    def _prepared_pass(
        self, nodes: Sequence[Node], work: OnBlocks | list[Goal], traversal: Traversal, least: Needs, reason: str
    ) -> BlockPass:
        """The pass itself is the caller's to add. The copies without which it could not read well are added here."""
        draft, budget, shape = self._draft, self._budget, nodes[0].shape
        survey, nodes = draft.survey(nodes), [draft.resolve(node) for node in nodes]
        needs = combined([least, *(survey.needs[node] for node in nodes)])
        spanned = [axis for axis, length in enumerate(shape) if needs.span[axis] == length]
        goals = [] if isinstance(work, OnBlocks) else work
        folds = [goal.node if isinstance(goal.node, Reduce) else None for goal in goals]
        scheduled = partial(Schedule, nodes, draft.args_of, spanned, folds)
        schedule = scheduled(tuple(min(length, ROOMY_BLOCK) for length in shape))
        if not needs.costly:  # the arrays that are live at once must share the cache and the budget
            crowding = 2 if schedule.most_live >= 3 and not traversal.reduced else 1
            needs = needs._replace(weight=needs.weight * max(crowding, schedule.most_live / 16))
        if piped := [tensor for tensor, _ in schedule.reads.values() if draft.is_piped(tensor)]:
            blocking = choose_blocking(budget, shape, needs, traversal._replace(ordered=True))
            draft.buffer(
                _out_of_order(schedule, shape, blocking.tile) if blocking else piped,
                "to read a pipe or a deflated member in any order",
            )
        pipes = sum(map(draft.is_piped, piped))
        traversal = traversal._replace(ordered=traversal.ordered or bool(pipes))
        if not traversal.ordered:
            needs = deepened(budget, shape, needs, schedule.halos)
        if not (blocking := choose_blocking(budget, shape, needs, traversal)):
            if traversal.ordered:
                return self._prepared_pass(
                    self.keep(nodes, "to put the result in row-major order"), work, traversal, least, reason
                )
            for source in draft.sources(nodes):
                if chunks := source.tensor.chunks:  # the order that makes the longest writes
                    order = sorted(range(len(chunks)), key=lambda at: (chunks[at] >= source.shape[at], chunks[at]))
                    self._copy(source, order, no_needs(source.shape, 1), "to decode each chunk once")
            if draft.waiting(nodes):
                raise StartOver
            return self._prepared_pass(nodes, work, traversal, least, reason)
        if any(schedule.halos):
            schedule = scheduled(blocking.block)
            if pipes:  # the shifted parts that are now apart would each read it
                draft.buffer(
                    _out_of_order(schedule, shape, blocking.tile), "to read a pipe or a deflated member in any order"
                )
        step = BlockPass(reason, schedule, shape, needs, traversal, blocking, pipes, work)
        if not budget.allows(max(step.computing_bytes, step.decoding_bytes)) and (calls := self._separable(nodes)):
            draft.choose(apart=calls)
            raise StartOver
        budget.require(step.decoding_bytes, "decoding one chunk")
        budget.require(step.computing_bytes, "one lane")
        return step

    def _separable(self, nodes: Sequence[Node]) -> list[Node]:
        """What makes a block large, and could have a pass of its own: a call, or a result of one that is placed."""
        draft = self._draft
        reached = list(walk(nodes, draft.args_of))
        placed = {node for node in reached if isinstance(node, Lanes) and PLACED in node.hints}
        calls: list[Node] = [node for node in reached if isinstance(node, Call) and node not in placed]
        return calls or [
            node for node in reached if isinstance(node, Part) and node.call in placed and node not in nodes
        ]


def _traversal(group: Sequence[Goal]) -> Traversal:
    sinks = [(sink, goal.node.dtype.itemsize) for goal in group for sink in goal.sinks]
    waiting = sum(itemsize for sink, itemsize in sinks if sink.sequential or sink.chunks)
    calls = [goal.node for goal in group if isinstance(goal.node, Reduce)]
    return Traversal(
        any(sink.sequential for sink, _ in sinks), waiting, max(calls, key=lambda call: call.size).axes if calls else ()
    )


def _open_bytes(group: Sequence[Goal], ordered: bool = False) -> int:
    """The size of the reductions that stay unfinished through a pass, as it does not follow their axes."""
    traversal = _traversal(group)
    followed = None if ordered or traversal.ordered else traversal.reduced
    calls = [goal.node for goal in group if isinstance(goal.node, Reduce) and goal.node.axes != followed]
    return sum(call.size * dtype.itemsize for call in calls for dtype in call.dtypes)


def _out_of_order(schedule: Schedule, shape: Shape, tile: Shape) -> Iterator[Tensor]:
    """The pipes that row-major tiles would not read once, from front to back."""
    cut_axes = [axis for axis in range(len(shape)) if tile[axis] < shape[axis]]
    readers = Counter(tensor.stream for tensor, _ in schedule.reads.values())
    for tensor, window in schedule.reads.values():
        slowest_first = [window[axis] for axis in tensor.order or () if len(window[axis][1]) > 1]
        leading = [axis for axis, positions, halo in slowest_first[: len(cut_axes)] if positions.step > 0 and not halo]
        if readers[tensor.stream] > 1 or leading != cut_axes:
            yield tensor
