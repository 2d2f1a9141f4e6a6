//! The agent loop, and the prompt that it starts from.

pub mod prompt;
