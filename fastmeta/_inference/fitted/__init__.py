"""Plain records of what was learned. They hold no model, so they are also what files hold."""
