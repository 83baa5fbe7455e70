//! An OpenID Connect provider on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use parking_lot::Mutex;
use serde_json::{Value, json};

pub struct Issuer {
    pub url: String,
    pub state: Arc<Mutex<State>>,
    pub key: Key,
}

pub struct State {
    pub discovery: Value,
    pub keys: Vec<Value>,
    pub is_down: bool,
    pub key_fetches: usize,
}

pub struct Key {
    pub id: Option<&'static str>,
    secret: EncodingKey,
}

impl Key {
    pub fn new(id: &'static str) -> Self {
        let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        Key { id: Some(id), secret: EncodingKey::from_ec_der(pair.serialized_der()) }
    }

    pub fn public(&self) -> Value {
        let mut jwk = json!(Jwk::from_encoding_key(&self.secret, Algorithm::ES256).unwrap());
        jwk["kid"] = json!(self.id);
        jwk
    }

    pub fn sign(&self, claims: &Value) -> String {
        let header = Header { kid: self.id.map(Into::into), ..Header::new(Algorithm::ES256) };
        jsonwebtoken::encode(&header, claims, &self.secret).unwrap()
    }
}

impl Issuer {
    pub fn start() -> Self {
        let (listener, key) = (TcpListener::bind("127.0.0.1:0").unwrap(), Key::new("first"));
        let url = format!("http://{}", listener.local_addr().unwrap());
        let discovery = json!({"issuer": url, "jwks_uri": format!("{url}/keys")});
        let keys = vec![json!({"kty": "unheard-of"}), key.public()];
        let state = Arc::new(Mutex::new(State { discovery, keys, is_down: false, key_fetches: 0 }));
        let served = state.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: String = lines.take_while(|line| !line.is_empty()).collect();
                let mut state = served.lock();
                let body = match head.split(' ').nth(1) {
                    _ if state.is_down => continue,
                    Some("/.well-known/openid-configuration") => state.discovery.clone(),
                    _ => {
                        state.key_fetches += 1;
                        json!({"keys": state.keys})
                    }
                };
                let _ = write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{body}");
            }
        });
        Issuer { url, state, key }
    }

    /// The flags of a lake that takes its tenants from the claim `org`.
    pub fn flags(&self) -> String {
        format!("--oidc-issuer {} --oidc-audience needle --oidc-tenant-claim org", self.url)
    }

    /// Good claims but for `changes`, in which null removes one.
    pub fn claims(&self, changes: Value) -> Value {
        let expiry = jsonwebtoken::get_current_timestamp() + 600;
        let mut claims = json!({"iss": self.url, "aud": "needle", "sub": "ann", "org": "acme", "exp": expiry});
        let all = claims.as_object_mut().unwrap();
        all.extend(changes.as_object().unwrap().clone());
        all.retain(|_, value| !value.is_null());
        claims
    }

    pub fn token(&self, changes: Value) -> String {
        self.key.sign(&self.claims(changes))
    }
}
