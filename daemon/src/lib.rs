//! `hermesd`. Each floor imports only from those listed after it.

mod backend;
mod epoch;
mod memory;
mod model;
mod screen;
mod secrets;
mod shell_state;
mod tools;

pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}
