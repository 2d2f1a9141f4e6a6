fn main() -> std::process::ExitCode {
    hermes_daemon::main()
}
