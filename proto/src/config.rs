//! `config.yaml` and `.env`, as both programs read them.
