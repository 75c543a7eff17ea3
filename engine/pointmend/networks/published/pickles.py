"""A pickle interpreter for checkpoints. It calls nothing that a file names, and its memory is linear in the input.

The standard unpickler has no such bound: it sizes its memo by the largest index, and copies shared containers.
"""

import pickle
import pickletools
from dataclasses import dataclass
from typing import IO, Any

_MAX_OPCODE_COUNT = 5_000_000
# Besides tensors and dictionaries, values from these modules, and of these types, are read as None.
_DATA_MODULES = {
    "collections", "numpy", "numpy.core.multiarray", "numpy._core.multiarray", "torch", "torch._tensor", "torch._utils",
    "torch.nn.parameter", "torch.serialization", "torch.storage", "torch.torch_version",
}  # fmt: skip
_DATA_TYPES = {("_codecs", "encode")} | {
    (module, name)
    for module in ("builtins", "__builtin__")
    for name in ("bytearray", "bytes", "complex", "frozenset", "set")
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_TUPLE_LENGTHS = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_LITERAL_SUFFIXES = ("INT", "LONG", "FLOAT", "STRING", "UNICODE", "BYTES", "BYTEARRAY")


@dataclass(frozen=True)
class TensorView:
    """A tensor as stored, not yet validated: its storage's key, and its layout in that storage."""

    key: Any
    offset: Any
    shape: Any
    strides: Any


@dataclass(frozen=True)
class _Global:
    module: str
    name: str


def read_pickle(file: IO[bytes], storage_types: dict[str, str]) -> Any:
    """Read one pickle, keeping only string keys. Add each storage's type, such as "FloatStorage", to `storage_types`.

    `file.read(n)` must not preallocate n bytes. Raise `pickle.UnpicklingError` if the pickle names anything but data.
    """
    stack: list[Any] = []
    outer_stacks: list[list[Any]] = []
    memo: dict[Any, Any] = {}
    for count, (opcode, argument, _) in enumerate(pickletools.genops(file)):
        if count > _MAX_OPCODE_COUNT:
            raise ValueError(f"the pickle has more than {_MAX_OPCODE_COUNT} opcodes")
        items: list[Any] = []
        if pickletools.markobject in opcode.stack_before:
            items, stack = stack, outer_stacks.pop()
        match name := opcode.name:
            case "PROTO" | "FRAME" | "STOP" | "POP_MARK" | "ADDITEMS":
                pass
            case "MARK":
                outer_stacks.append(stack)
                stack = []
            case "POP" | "BUILD":  # no object's state is needed
                stack.pop()
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "NONE" | "NEWTRUE" | "NEWFALSE" | "EMPTY_SET" | "FROZENSET":
                stack.append(_CONSTANTS.get(name))
            case "EMPTY_LIST" | "LIST":
                stack.append(items)
            case "TUPLE" | "EMPTY_TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                items += [stack.pop() for _ in range(_TUPLE_LENGTHS.get(name, 0))][::-1]
                stack.append(tuple(items))
            case "EMPTY_DICT" | "DICT":
                stack.append({})
                _set_items(stack[-1], items)
            case "SETITEM" | "SETITEMS":
                items += [stack.pop(-2), stack.pop()] if name == "SETITEM" else []
                _set_items(stack[-1], items)
            case "APPEND" | "APPENDS":
                items += [stack.pop()] if name == "APPEND" else []
                if isinstance(stack[-1], list):
                    stack[-1].extend(items)
            case "GLOBAL":
                stack.append(_resolve_global(*str(argument).split(" ", 1)))
            case "STACK_GLOBAL":
                stack.append(_resolve_global(stack.pop(-2), stack.pop()))
            case "REDUCE" | "NEWOBJ":
                stack.append(_evaluate_call(stack.pop(-2), stack.pop()))
            case "BINPERSID":
                _, storage_type, key = stack.pop()[:3]
                if not isinstance(key, str):
                    raise TypeError("a storage key is not a string")
                storage_types[key] = storage_type.name
                stack.append(key)
            case _ if name.rstrip("1248").endswith(_LITERAL_SUFFIXES):
                stack.append(argument)
            case _:
                raise ValueError(f"unsupported opcode {name}")
    return stack.pop()


def _set_items(target: Any, items: list[Any]) -> None:
    """Add alternating keys and values to `target`. Hashing other keys, such as nested tuples, has no time bound."""
    if isinstance(target, dict):
        target.update((key, value) for key, value in zip(items[::2], items[1::2], strict=True) if isinstance(key, str))


def _resolve_global(module: Any, name: Any) -> _Global:
    if not (isinstance(module, str) and isinstance(name, str)):
        raise TypeError("a global's module or name is not a string")
    if module not in _DATA_MODULES and (module, name) not in _DATA_TYPES:
        raise pickle.UnpicklingError("the pickle names a function or class that is not plain data")
    return _Global(module, name)


def _evaluate_call(function: _Global, arguments: Any) -> Any:
    match function.name:
        case "_rebuild_tensor" | "_rebuild_tensor_v2":
            return TensorView(*arguments[:4])
        case "_rebuild_parameter" | "_rebuild_parameter_with_state":
            return arguments[0]
        case "_rebuild_from_type_v2":  # a tensor with attributes
            return _evaluate_call(arguments[0], arguments[2])
        case "OrderedDict":
            result: dict[str, Any] = {}
            # Python 2 passes the items as a list. Emptying it prevents repeated copies.
            while arguments and arguments[0]:
                key, value = arguments[0].pop()
                _set_items(result, [key, value])
            return result
    return None
