"""The model's expressions and their derivatives, evaluated across a tissue."""

import math

from bfgrn.solve.layout import SETTLING, UNDEFINED, Floats, Run, Table
from bfgrn.solve.native.language import call, compiled
from bfgrn.solve.native.vectors import add, copy, fill


@compiled
def clock(s: Run, ahead: float) -> float:
    return s.now if s.phase == SETTLING else s.now + (s.remainder + ahead)


@compiled
def pool(s: Run, values: Floats, stride: int, width: int) -> None:
    """Average `values` [C, K, width], whose cells lie `stride` apart, over each neighbourhood."""
    fill(s.pooled, 0.0, s.pools * s.means * width)
    for p in range(s.pools):
        share = 1 / (s.first_member[p + 1] - s.first_member[p])
        for member in range(s.first_member[p], s.first_member[p + 1]):
            for k in range(s.means):
                source = values + (s.members[member] * stride + k * width)
                add(s.pooled + (p * s.means + k) * width, share, source, width)


@compiled
def evaluate(s: Run, table: Table, time: float, state: Floats, out: Floats, is_linear: bool) -> None:
    """The values [C, rows]. If `is_linear`, [C, rows + entries] with the derivatives, and then the signals' own."""
    size = table.rows + is_linear * table.entries
    for cell in range(s.cells):
        s.arguments[cell * s.arity] = time
        copy(s.arguments + (cell * s.arity + 1), state + cell * s.genes, s.genes)
    if s.means:
        signals, stride = s.signals, s.means + is_linear * s.signals.entries
        code, handle = (
            (signals.linear, signals.linear_handle) if is_linear else (signals.values, signals.values_handle)
        )
        sent = out + s.cells * size if is_linear else s.signal
        for cell in range(s.cells):
            call(code, handle, sent + cell * stride, s.arguments + cell * s.arity)
        pool(s, sent, stride, 1)
        for cell in range(s.cells):
            for k in range(s.means):
                s.arguments[cell * s.arity + 1 + s.genes + k] = s.pooled[s.pool_of[cell] * s.means + k]
    code, handle = (table.linear, table.linear_handle) if is_linear else (table.values, table.values_handle)
    for cell in range(s.cells):
        call(code, handle, out + cell * size, s.arguments + cell * s.arity)


@compiled
def push_cells(
    s: Run, table: Table, jacobian: Floats, change: Floats, width: int, out: Floats, by_parameters: bool
) -> None:
    fill(out, 0.0, s.cells * table.rows * width)
    first_mean, first_parameter = 1 + s.genes, 1 + s.genes + s.means
    for cell in range(s.cells):
        entries = jacobian + (cell * (table.rows + table.entries) + table.rows)
        for entry in range(table.entries):
            argument, row = table.argument[entry], out + (cell * table.rows + table.row[entry]) * width
            if argument >= first_parameter:
                parameter = argument - first_parameter
                if by_parameters and s.column_of[parameter] >= 0:
                    amount = s.value_change[s.series * s.change_stride + parameter]
                    row[s.column_of[parameter]] += entries[entry] * amount
                continue
            source = change + (cell * s.genes + argument - 1) * width
            if argument >= first_mean:
                source = s.pooled + (s.pool_of[cell] * s.means + argument - first_mean) * width
            add(row, entries[entry], source if argument else s.lag, width)


@compiled
def push(
    s: Run, table: Table, jacobian: Floats, change: Floats, width: int, out: Floats, by_parameters: bool
) -> None:
    """The change in the rows, [C, rows, width], with a `change` [n, width] of the state and `lag` of the time."""
    if s.means:
        sent = jacobian + s.cells * (table.rows + table.entries)
        push_cells(s, s.signals, sent, change, width, s.signal, by_parameters)
        pool(s, s.signal, s.means * width, width)
    push_cells(s, table, jacobian, change, width, out, by_parameters)


@compiled
def rates(s: Run, time: float, y: Floats, out: Floats) -> None:
    """The time derivative of a whole vector."""
    evaluate(s, s.rates, time, y, s.jacobians if s.width else out, s.width > 0)
    if s.width:
        for cell in range(s.cells):
            copy(out + cell * s.genes, s.jacobians + cell * (s.genes + s.rates.entries), s.genes)
        push(s, s.rates, s.jacobians, y + s.padded, s.width, out + s.padded, True)


@compiled
def set_inputs(s: Run, levels: Floats) -> None:
    for cell in range(s.cells):
        copy(s.arguments + ((cell + 1) * s.arity - s.switches - s.inputs), levels + cell * s.inputs, s.inputs)
    for i in range(s.cells * s.inputs):
        s.status = UNDEFINED if math.isnan(levels[i]) else s.status  # a comparison would hide it
