fn main() -> std::process::ExitCode {
    hermes_client::main()
}
