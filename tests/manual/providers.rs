//! The reference of built-in providers, made from their table.

use super::{assert_current, codes, table};

#[test]
fn the_reference_of_providers_is_current() {
    let rows = hermes_model::PROVIDERS.iter().map(|provider| {
        let is_messages = provider.default_url.is_some_and(|url| url.ends_with("/anthropic"));
        [
            codes([&provider.id].into_iter().chain(provider.aliases)),
            codes(provider.key_variables),
            codes([provider.url_variable]),
            if is_messages { "Messages".into() } else { format!("{:?}", provider.dialect) },
            codes(provider.default_model),
        ]
    });
    let head = ["`model.provider`", "Key", "URL variable", "Usual dialect", "Default model"];
    let page = format!(
        "# Providers\n\n[Models](../models.md) says how to use one, or any other server. With no \
         provider named, the first that has a key is used.\n**No hosted service has been tried.** \
         OpenCode, Azure, Bedrock and Vertex choose the dialect by the model.\n{}",
        table(head, rows)
    );
    assert_current("providers", "`daemon/model/src/providers/table.rs`", &page);
}
