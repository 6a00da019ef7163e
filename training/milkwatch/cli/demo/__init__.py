"""The parts of `milkwatch demo`: a broker and a daemon of its own, the data to stream, and the view."""
