//! Model checks of the source files that ringlimit ships.
