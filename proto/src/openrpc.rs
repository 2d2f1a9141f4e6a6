//! Makes `docs/openrpc.json` from the table of methods and from their types. The daemon serves that
//! file, so that an install compiles no schema.

use std::borrow::Cow;
use std::marker::PhantomData;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use crate::budget::limit::NONE;
use crate::error::Error;
use crate::methods::{self, Method, Subscription};

const ABOUT: &str = "JSON-RPC 2.0 on the Unix socket that `hermes daemon socket` names, one message \
    a line. An unknown parameter is an error. Ignore unknown fields and event types in what you \
    read. A subscription's events come as the notifications in its `x-notification`, and the `data` \
    of every error is `x-error-data`.";

const SAVED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/openrpc.json");

#[test]
fn the_saved_document_describes_this_code() {
    let made = format!("{:#}\n", document());
    let saved = std::fs::read_to_string(SAVED).unwrap_or_default();
    if made != saved && std::env::var_os("HERMES_UPDATE_SNAPSHOT").is_some() {
        return std::fs::write(SAVED, made).unwrap();
    }
    let same = made.lines().zip(saved.lines()).take_while(|(new, old)| new == old).count();
    let [new, old] = [&made, &saved].map(|text| text.lines().nth(same).unwrap_or_default().trim());
    assert!(
        made == saved,
        "the API is not that of docs/openrpc.json, which at line {} has `{old}` for `{new}`. If the \
         change is meant, run `HERMES_UPDATE_SNAPSHOT=1 cargo test --lib openrpc` and commit that file.",
        same + 1
    );
}

fn document() -> Value {
    // OpenRPC 1.3 takes its schemas from draft 7.
    let settings =
        SchemaSettings::draft07().with(|it| it.definitions_path = "/components/schemas".into());
    let mut catalog = Catalog { types: settings.into_generator(), methods: Vec::new() };
    methods::describe_methods(&mut catalog);
    methods::describe_subscriptions(&mut catalog);
    let error_data = catalog.schema_of::<Error>();
    let mut schemas = catalog.types.take_definitions(true);
    schemas.sort_keys();
    json!({
        "openrpc": "1.3.2",
        "info": {
            "title": "hermesd",
            "description": ABOUT,
            "version": crate::VERSION,
            "x-protocol": crate::PROTOCOL,
        },
        "methods": catalog.methods,
        "x-error-data": error_data,
        "components": { "schemas": schemas },
    })
}

pub(crate) struct Catalog {
    types: SchemaGenerator,
    methods: Vec<Value>,
}

impl Catalog {
    pub(crate) fn method<M: Method<Result: JsonSchema> + JsonSchema>(&mut self) {
        let (params, result) = (M::json_schema(&mut self.types), self.schema_of::<M::Result>());
        let method = self.entry(M::NAME, params, result);
        self.methods.push(method);
    }

    pub(crate) fn subscription<S: Subscription<Event: JsonSchema> + JsonSchema>(&mut self) {
        let id = json!({"description": "The subscription's id.", "type": ["integer", "string"]});
        let params = S::json_schema(&mut self.types);
        let mut subscribe = self.entry(S::NAME, params, id.clone());
        let carried = object(json!({"subscription": id, "result": self.schema_of::<S::Event>()}));
        subscribe["x-notification"] = json!({"method": S::NOTIFICATION, "params": carried});
        let unsubscribe = json!({
            "name": S::UNSUBSCRIBE,
            "description": format!("Ends a `{}`. False if there was no such subscription.", S::NAME),
            "paramStructure": "by-position",
            "params": [{"name": "subscription", "required": true, "schema": id}],
            "result": {"name": "result", "schema": {"type": "boolean"}},
        });
        self.methods.extend([subscribe, unsubscribe]);
    }

    /// Each field of the parameters' struct is a parameter, and its comment is the method's.
    fn entry(&mut self, name: &str, params: Schema, result: Value) -> Value {
        let fields = self.finish(params);
        let is_required =
            |name: &str| fields["required"].as_array().is_some_and(|it| it.contains(&name.into()));
        let params = fields["properties"].as_object().into_iter().flatten().map(
            |(name, schema)| json!({"name": name, "required": is_required(name), "schema": schema}),
        );
        let mut params = Vec::from_iter(params);
        // OpenRPC asks for the required ones first.
        params.sort_by_key(|param| param["required"] == false);
        let mut method = json!({ "name": name });
        if let Some(description) = fields.get("description") {
            method["description"] = description.clone();
        }
        method["paramStructure"] = "by-name".into();
        method["params"] = params.into();
        method["result"] = json!({"name": "result", "schema": result});
        method
    }

    fn schema_of<T: JsonSchema>(&mut self) -> Value {
        let schema = self.types.subschema_for::<T>();
        self.finish(schema)
    }

    fn finish(&mut self, mut schema: Schema) -> Value {
        self.types.transforms_mut().for_each(|transform| transform.transform(&mut schema));
        schema.to_value()
    }
}

/// With all of these properties.
fn object(properties: Value) -> Value {
    let required = Vec::from_iter(properties.as_object().into_iter().flat_map(|it| it.keys()));
    json!({"type": "object", "required": required, "properties": properties})
}

/// Stands for a limit in a schema.
pub(crate) struct BudgetLimit<T>(PhantomData<T>);

impl<T: JsonSchema> JsonSchema for BudgetLimit<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("Limit_of_{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [generator.subschema_for::<T>(), {"const": NONE}]})
    }
}
