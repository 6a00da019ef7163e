"""The model file that is being transferred."""

from milkwatch.monitor.guards import GUARDS
from milkwatch_edge.arrays import Floats
from milkwatch_edge.model.runner import INPUT, Model, open_session


class Parent(Model):
    """A model with its file's `content`, and with the one output that only a transfer reads."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self.content = content

    def everything(self, x: Floats) -> dict[str, Floats]:
        """What `run` gives, and the ratios of the guards if the file has any."""
        session, outputs = open_session(self.content), self.run(x)
        if any(output.name == GUARDS for output in session.get_outputs()):
            (outputs[GUARDS],) = session.run([GUARDS], {INPUT: x})
        return outputs
