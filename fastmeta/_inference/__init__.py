"""From a model to an estimate. docs/architecture.md follows the data through these folders."""
