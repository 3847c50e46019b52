"""What the inner loops need beyond plain numba: structs, pointer arithmetic, SIMD and calls through a pointer."""

import inspect
import operator
from collections.abc import Callable
from typing import Annotated, Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from bfgrn.solve.layout import LANES, Floats, Ints, Run, Table

EPSILON = float(np.finfo(float).eps)
DOUBLE, INTEGER = ir.DoubleType(), ir.IntType(64)
VECTOR = ir.VectorType(DOUBLE, LANES)
OPTIONS: Any = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
Packs = Annotated[Any, "pack"]  # a pointer to groups of LANES floats


class Pack(types.Type):
    """LANES floats in one register. LLVM's own vectoriser spends more on checks than these short loops take."""


class Struct(types.Record):
    """A record that may hold pointers, for which NumPy has no type."""

    dtype = property(lambda self: np.dtype((np.void, self.size)))


register_model(Struct)(models.RecordModel)
PACK = Pack("pack")
register_model(Pack)(lambda manager, kind: models.PrimitiveModel(manager, kind, VECTOR))
TYPES: dict[Any, Any] = {None: types.void, bool: types.boolean, int: types.int64, float: types.float64}
TYPES |= {
    Floats: types.CPointer(types.float64),
    Ints: types.CPointer(types.int64),
    Packs: types.CPointer(PACK),
}
for _struct in (Table, Run):
    _fields: Any = [
        (name, {"type": TYPES[kind], "offset": getattr(_struct, name).offset})
        for name, kind in inspect.get_annotations(_struct).items()
    ]
    TYPES[_struct] = Struct(_fields, len(bytes(_struct())), aligned=True)
    TYPES[_struct].name = _struct.__name__  # or each symbol's name would list all fields


def compiled(function: Callable[..., Any]) -> Any:
    """Compile for the annotated types."""
    *arguments, result = (TYPES[kind] for kind in inspect.get_annotations(function).values())
    return numba.njit(result(*arguments), **OPTIONS)(function)


def generic(function: Callable[..., Any]) -> Any:
    """Compile for the types of each call."""
    return numba.njit(**OPTIONS)(function)


def _instruction(result: Callable[..., Any], build: Callable[..., Any]) -> Any:
    """A function of one or two values, from the type of its `result` and the LLVM code to `build`."""

    def typed(*kinds: Any) -> Any:
        return result(*kinds)(*kinds), lambda context, builder, signature, values: build(builder, *values)

    is_unary = build.__code__.co_argcount == 2
    return intrinsic((lambda context, a: typed(a)) if is_unary else (lambda context, a, b: typed(a, b)))


def _spread(builder: Any, value: Any) -> Any:
    if value.type == VECTOR:
        return value
    first = builder.insert_element(VECTOR(ir.Undefined), value, INTEGER(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _absolute(builder: Any, value: Any) -> Any:
    kind = ir.FunctionType(VECTOR, [VECTOR])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, f"llvm.fabs.v{LANES}f64"), [value]
    )


def _overload(function: Any, instruction: Any, applies: Callable[..., bool]) -> None:
    overload(function, jit_options=OPTIONS)(
        lambda a, b: (lambda a, b: instruction(a, b)) if applies(a, b) else None
    )


def _arithmetic(name: str) -> Any:
    return _instruction(
        lambda a, b: PACK,
        lambda builder, a, b: getattr(builder, name)(
            _spread(builder, a), _spread(builder, b), flags=["contract"]
        ),
    )


for _function, _name in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _overload(getattr(operator, _function), _arithmetic(_name), lambda a, b: PACK in (a, b))
_overload(
    operator.add,
    _instruction(
        lambda pointer, count: pointer, lambda builder, pointer, count: builder.gep(pointer, [count])
    ),
    lambda a, b: isinstance(a, types.CPointer),
)
packs = _instruction(
    lambda _: TYPES[Packs], lambda builder, pointer: builder.bitcast(pointer, VECTOR.as_pointer())
)
spread = _instruction(lambda _: PACK, _spread)
absolute = _instruction(lambda _: PACK, _absolute)
lane = _instruction(
    lambda *_: types.float64, lambda builder, pack, index: builder.extract_element(pack, index)
)
fetch_and_add = _instruction(
    lambda *_: types.int64,
    lambda builder, pointer, count: builder.atomic_rmw("add", pointer, count, "seq_cst"),
)


def _call(context: Any, address: Any, handle: Any, out: Any, arguments: Any) -> Any:
    """Run SymEngine's machine code."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, handle, out, arguments = values
        kind = ir.FunctionType(ir.VoidType(), [out.type, out.type, out.type]).as_pointer()
        builder.call(builder.inttoptr(address, kind), [out, arguments, builder.inttoptr(handle, out.type)])

    return types.void(address, handle, out, arguments), build


call: Any = intrinsic(_call)


def constants(values: Any) -> Any:
    """A function that gives a pointer to `values`, flattened, which become part of the machine code."""
    numbers = np.ravel(values).astype(float).tolist()

    def build(context: Any, builder: Any, *_: Any) -> Any:
        array = ir.ArrayType(DOUBLE, len(numbers))(numbers)
        return builder.bitcast(cgutils.global_constant(builder, "constants", array), DOUBLE.as_pointer())

    return intrinsic(lambda context: (TYPES[Floats](), build))
