//! The signed JWT by which a client with a private key proves who it is (RFC 7523).

use std::path::Path;

use anyhow::{Context, Result};
use base64::prelude::*;
use oauth2::CsrfToken;
use ring::rand::SystemRandom;
use ring::signature::{self, EcdsaKeyPair, RsaKeyPair};
use serde_json::json;

pub const TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
const LIFETIME_SECONDS: u64 = 300;

pub fn sign(key_file: &Path, client_id: &str, audience: &str) -> Result<String> {
    let pem = hermes_home::config::file::read(key_file)?.text;
    let lines = pem.lines().map(str::trim).skip_while(|line| !line.ends_with("PRIVATE KEY-----"));
    let body = String::from_iter(lines.skip(1).take_while(|line| !line.starts_with("-----")));
    let key = BASE64_STANDARD.decode(body).unwrap_or_default();
    let now = hermes_proto::now() as u64;
    let claims = json!({
        "iss": client_id,
        "sub": client_id,
        "aud": audience,
        "iat": now,
        "exp": now + LIFETIME_SECONDS,
        "jti": CsrfToken::new_random().secret(),
    });
    let unsigned = |algorithm: &str| {
        let parts = [&json!({"alg": algorithm, "typ": "JWT"}), &claims];
        parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".")
    };
    let random = SystemRandom::new();
    let by_curve = || {
        let algorithm = &signature::ECDSA_P256_SHA256_FIXED_SIGNING;
        let (pair, text) =
            (EcdsaKeyPair::from_pkcs8(algorithm, &key, &random).ok()?, unsigned("ES256"));
        Some((pair.sign(&random, text.as_bytes()).ok()?.as_ref().to_vec(), text))
    };
    let by_rsa = || {
        let pair = RsaKeyPair::from_pkcs8(&key).or_else(|_| RsaKeyPair::from_der(&key)).ok()?;
        let (mut signed, text) = (vec![0; pair.public().modulus_len()], unsigned("RS256"));
        pair.sign(&signature::RSA_PKCS1_SHA256, &random, text.as_bytes(), &mut signed).ok()?;
        Some((signed, text))
    };
    let (signed, text) = by_curve().or_else(by_rsa).with_context(|| {
        let path = key_file.display();
        format!("{path} is missing, or holds no unencrypted P-256 or RSA key in PKCS #8 PEM")
    })?;
    Ok(format!("{text}.{}", BASE64_URL_SAFE_NO_PAD.encode(signed)))
}
