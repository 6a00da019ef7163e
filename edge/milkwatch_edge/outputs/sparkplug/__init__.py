"""The optional Sparkplug B 3.0 output. Only a daemon with a `[sparkplug]` table imports it."""
