"""Fitted laws as text for simulators, programs and papers."""
