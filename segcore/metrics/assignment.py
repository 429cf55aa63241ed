"""Minimum-cost and maximum-cardinality matching in a sparse bipartite graph.

SciPy's sparse solvers are far slower on boundary pixels, and its minimum-cost solver must match
every row.
"""

import heapq

import numpy as np
from numba import njit


def solve_assignment(
    starts: np.ndarray, columns: np.ndarray, costs: np.ndarray, penalty: int
) -> np.ndarray:
    """Find the minimum-cost matching, in which a row may stay unmatched at a penalty.

    Args:
        starts: (rows + 1,) offsets. Row r has the edges `starts[r]` to `starts[r + 1]`, exclusive.
        columns: (edges,) column of each edge.
        costs: (edges,) non-negative integer cost of each edge.
        penalty: The cost of leaving a row unmatched.

    Returns:
        (rows,) index of each row's matched edge, or -1.
    """
    edge_of_row = np.full(len(starts) - 1, -1)
    scratch = np.zeros((7, int(columns.max(initial=0)) + 1), np.int64)
    _augment_shortest_paths(
        np.ascontiguousarray(starts, np.int64),
        np.ascontiguousarray(columns, np.int32),
        np.ascontiguousarray(costs, np.int64),
        int(penalty),
        edge_of_row,
        scratch,
    )
    return edge_of_row


@njit(cache=True)
def _augment_shortest_paths(
    starts: np.ndarray,
    columns: np.ndarray,
    costs: np.ndarray,
    penalty: int,
    edge_of_row: np.ndarray,
    scratch: np.ndarray,
) -> None:
    # Each new row takes the shortest augmenting path (Dijkstra), which ends at a free column or at
    # a row that becomes unmatched. Column potentials keep the reduced costs non-negative.
    potential, distance, row_of_column, visited = scratch[0], scratch[1], scratch[2], scratch[3]
    parent_row, parent_edge, settled = scratch[4], scratch[5], scratch[6]
    for index in range(len(row_of_column)):
        row_of_column[index] = visited[index] = -1
    for source in range(len(edge_of_row)):
        queue = [(0, np.int64(0))]  # Numba infers the item type from this placeholder
        queue.pop()
        row, offset, settled_count = source, 0, 0
        shortest, end_row, end_edge = penalty + 1, source, -1
        while row >= 0:
            if offset + penalty < shortest:
                shortest, end_row, end_edge = offset + penalty, row, -1
            for edge in range(starts[row], starts[row + 1]):
                column = columns[edge]
                length = offset + costs[edge] + potential[column]
                if length >= shortest or (visited[column] == source and length >= distance[column]):
                    continue
                if row_of_column[column] < 0:
                    shortest, end_row, end_edge = length, row, edge
                else:
                    visited[column], distance[column] = source, length
                    parent_row[column], parent_edge[column] = row, edge
                    heapq.heappush(queue, (length, np.int64(column)))
            row = -1
            while row < 0 and len(queue) and queue[0][0] < shortest:
                length, column = heapq.heappop(queue)
                if length == distance[column]:
                    settled[settled_count], row = column, row_of_column[column]
                    offset = length - costs[edge_of_row[row]] - potential[column]
                    settled_count += 1
        for index in range(settled_count):
            potential[settled[index]] += shortest - distance[settled[index]]
        row, edge = end_row, end_edge
        while True:
            previous_edge, edge_of_row[row] = edge_of_row[row], edge
            if edge >= 0:
                row_of_column[columns[edge]] = row
            if row == source:
                break
            row, edge = parent_row[columns[previous_edge]], parent_edge[columns[previous_edge]]


@njit(cache=True)
def find_maximum_matching(starts: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Find a maximum-cardinality matching.

    Each phase grows disjoint alternating trees from all free rows, breadth first. A tree that
    reaches a free column augments the path to it.

    Args:
        starts: (rows + 1,) offsets. Row r has the edges `starts[r]` to `starts[r + 1]`, exclusive.
        columns: (edges,) column of each edge.

    Returns:
        (rows,) index of each row's matched edge, or -1.
    """
    row_count, column_count = len(starts) - 1, columns.max() + 1 if len(columns) else 0
    edge_of_row, row_of_column = np.full(row_count, -1), np.full(column_count, -1)
    parent_row, parent_edge = np.empty(column_count, np.int64), np.empty(column_count, np.int64)
    root, augmented = np.arange(row_count), True
    while augmented:
        augmented, visited = False, np.zeros(column_count, np.bool_)
        queue = [row for row in range(row_count) if edge_of_row[row] < 0]
        head = 0
        while head < len(queue):
            row = queue[head]
            head += 1
            for edge in range(starts[row], starts[row + 1]):
                column = columns[edge]
                if edge_of_row[root[row]] >= 0:
                    break
                if visited[column]:
                    continue
                visited[column], parent_row[column], parent_edge[column] = True, row, edge
                if row_of_column[column] >= 0:
                    root[row_of_column[column]] = root[row]
                    queue.append(row_of_column[column])
                    continue
                augmented = True
                while column >= 0:
                    new_row = row_of_column[column] = parent_row[column]
                    previous_edge, edge_of_row[new_row] = edge_of_row[new_row], parent_edge[column]
                    column = columns[previous_edge] if previous_edge >= 0 else -1
    return edge_of_row
