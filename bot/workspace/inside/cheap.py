"""Names from the standard library, without the modules that are slow to import.

`contextlib`, `functools`, `collections.abc` and `signal` bring in `collections` and `enum`, which
take half as long as the start of Python itself. The names here mean what they mean there, and type
checkers see the originals. `cheap_json` and `cheap_sha1` stand in for `json` and `hashlib`.
"""

__all__ = [
    "Callable",
    "Container",
    "Iterable",
    "Iterator",
    "Mapping",
    "Sequence",
    "attrgetter",
    "contextmanager",
    "nullcontext",
    "partial",
    "signal",
    "suppress",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
    from contextlib import contextmanager, nullcontext, suppress
    from functools import partial
    from operator import attrgetter
else:
    import _signal as signal
    from _collections_abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
    from _functools import partial
    from _operator import attrgetter

    class suppress:  # noqa: N801
        """Leaves its block quietly if that raises one of the errors."""

        def __init__(self, *errors: type[BaseException]) -> None:
            self._errors = errors

        def __enter__(self) -> None:
            pass

        def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
            return isinstance(error, self._errors)

    def contextmanager(function: Callable[..., Iterator[object]]) -> Callable[..., object]:
        """Turn a generator function that yields once into one that returns a context manager."""
        return lambda *args, **kwargs: _GeneratorContext(function(*args, **kwargs))

    @contextmanager
    def nullcontext(value: object = None) -> Iterator[object]:
        yield value

    class _GeneratorContext:
        def __init__(self, generator: Iterator[object]) -> None:
            self._generator = generator

        def __enter__(self) -> object:
            return next(self._generator)

        def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
            try:
                next(self._generator) if error is None else self._generator.throw(error)
            except StopIteration:
                return True  # if there was an error, the generator has handled it
            raise RuntimeError("the generator yielded twice")
