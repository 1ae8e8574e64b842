"""The public calls and results. They validate, and leave the work to the layers below."""
