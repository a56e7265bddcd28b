"""The part of `Runtime` that goes back: tracing, erasing and rolling back."""

from abc import ABC, abstractmethod

from wakeful.runtime.parts import Parts
from wakeful.runtime.working import Working


class Recourse(ABC):
    @property
    @abstractmethod
    def _parts(self) -> Parts: ...

    @property
    @abstractmethod
    def _working(self) -> Working: ...
