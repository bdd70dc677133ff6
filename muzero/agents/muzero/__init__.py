"""MuZero: acting, targets and loss."""
