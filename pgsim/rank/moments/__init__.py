"""The hooks that tell the injector of steps, phases and calls."""
