"""Where the LU factors of a sparse matrix are not 0, in an order of elimination that keeps them few."""

import heapq

import numpy as np


def lay_out(size: int, rows: np.ndarray, columns: np.ndarray) -> dict[str, np.ndarray]:
    """The `Run`'s description of the factors, for entries at `rows` and `columns`. A column of -1 is skipped."""
    right: list[set[int]] = [set() for _ in range(size)]  # what is left of each row, and of each column
    below: list[set[int]] = [set() for _ in range(size)]
    for row, column in zip(rows.tolist(), columns.tolist(), strict=True):
        if column not in (row, -1):
            right[row].add(column)
            below[column].add(row)

    def fill(node: int) -> int:
        return len(right[node]) * len(below[node])

    # Markowitz's rule: next is the pivot that can fill in the fewest entries.
    queue = sorted((fill(node), node) for node in range(size))
    left: list[list[int]] = [[] for _ in range(size)]
    order: dict[int, None] = {}
    while queue:
        cost, node = heapq.heappop(queue)
        if node in order or cost != fill(node):
            continue
        order[node] = None
        is_full = len(right[node]) == len(below[node]) == size - len(order)
        for row in below[node]:
            left[row].append(node)
        for lines, own, others in ((right, right[node], below[node]), (below, below[node], right[node])):
            for other in others:
                lines[other].discard(node)
                if not is_full or len(lines[other]) < len(own) - 1:
                    lines[other] |= own
                    lines[other].discard(other)
        for other in right[node] | below[node]:
            heapq.heappush(queue, (fill(other), other))
    lines_ = [[*left[node], node, *sorted(right[node])] for node in range(size)]
    first = np.cumsum([0, *map(len, lines_)])
    column_of = np.concatenate(lines_)
    keys = np.repeat(np.arange(size), np.diff(first)) * size + column_of
    sorter = np.argsort(keys)
    slots = sorter[np.searchsorted(keys, rows * size + columns.clip(0), sorter=sorter)]
    return {
        "order": np.array(list(order)),
        "first": first,
        "diagonal": first[:-1] + [len(each) for each in left],
        "column": column_of,
        "slots": np.where(columns < 0, -1, slots),
    }
