//! Verifies JWTs against one version of a provider's keys.

use std::sync::Arc;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{Jwk, KeyAlgorithm, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey, Header, Validation};
use lake::engine::Tenant;
use quick_cache::sync::Cache;
use serde_json::{Map, Value};

use super::{Claim, Identity};
use crate::listen::Denial;

/// No HMAC: its key would be a secret, and a provider's keys are public.
const ALGORITHMS: [Algorithm; 9] = {
    use Algorithm::*;
    [RS256, RS384, RS512, PS256, PS384, PS512, ES256, ES384, EdDSA]
};
const REMEMBERED_TOKENS: usize = 10_000;
const EXPIRED: Denial = Denial::Rejected("the token has expired");

/// What this lake asks of a token.
pub struct Rules {
    pub audience: String,
    pub tenant_claim: Option<String>,
}

/// A provider's keys. The tokens that they verified are remembered with them, and so go when a key is withdrawn.
pub struct KeySet {
    issuer: String,
    rules: Arc<Rules>,
    keys: Vec<Key>,
    /// Each token's identity, and the Unix second in which it expires.
    verified: Cache<Box<[u8]>, (Arc<Identity>, u64)>,
}

struct Key {
    id: Option<String>,
    algorithm: Option<KeyAlgorithm>,
    public: DecodingKey,
}

/// The header of what looks like a JWT that some key could verify.
pub fn header(token: &[u8]) -> Result<Header, Denial> {
    let header = jsonwebtoken::decode_header(token).map_err(|_| Denial::Rejected("the token is not a signed JWT"))?;
    if !ALGORITHMS.contains(&header.alg) {
        return Err(Denial::Rejected("the token must be signed with RSA, ECDSA or EdDSA"));
    }
    Ok(header)
}

impl KeySet {
    /// Leaves out keys for encryption and keys of unknown kinds, which providers publish beside the others.
    pub fn new(issuer: String, rules: Arc<Rules>, jwks: Vec<Value>) -> Self {
        let signing_key = |jwk| {
            let jwk: Jwk = serde_json::from_value(jwk).ok()?;
            let public = DecodingKey::from_jwk(&jwk).ok()?;
            let signs = matches!(jwk.common.public_key_use, None | Some(PublicKeyUse::Signature));
            signs.then_some(Key { id: jwk.common.key_id, algorithm: jwk.common.key_algorithm, public })
        };
        let keys = jwks.into_iter().filter_map(signing_key).collect();
        KeySet { issuer, rules, keys, verified: Cache::new(REMEMBERED_TOKENS) }
    }

    /// The identity of a token that was verified before, and is still good at the Unix second `now`.
    pub fn remembered(&self, token: &[u8], now: u64) -> Option<Arc<Identity>> {
        self.verified.get(token).filter(|(_, expiry)| now < *expiry).map(|(identity, _)| identity)
    }

    /// `None` if the token may be signed by a key that is not in this set.
    pub fn verify(&self, token: &[u8], header: &Header, now: u64) -> Option<Result<Arc<Identity>, Denial>> {
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&self.issuer]);
        validation.set_audience(&[&self.rules.audience]);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.validate_nbf = true;

        let mut outcome = None;
        for key in self.keys.iter().filter(|key| header.kid.is_none() || key.id == header.kid) {
            let fits = key.public.family() == header.alg.family()
                && key.algorithm.is_none_or(|algorithm| algorithm == header.alg.into());
            let decoded = fits.then(|| jsonwebtoken::decode(token, &key.public, &validation));
            match decoded.map(|decoded| decoded.map_err(|error| error.into_kind())) {
                Some(Ok(decoded)) => return Some(self.admit(token, decoded.claims, now)),
                Some(Err(fault)) if let Some(denial) = claims_fault(&fault) => return Some(Err(denial)),
                _ => outcome = header.kid.as_ref().map(|_| Err(Denial::Wrong)),
            }
        }
        outcome
    }

    fn admit(&self, token: &[u8], claims: Map<String, Value>, now: u64) -> Result<Arc<Identity>, Denial> {
        // The library allows a minute either way. That is for `nbf`: a token ends when it says so.
        let expiry = claims.get("exp").and_then(Value::as_f64).unwrap_or_default() as u64;
        if now >= expiry {
            return Err(EXPIRED);
        }
        let claim = match self.rules.tenant_claim.as_ref().map(|name| claims.get(name)) {
            None => Claim::NotAsked(Tenant::default()),
            Some(None) => Claim::Missing,
            Some(Some(value)) => value.as_str().and_then(Tenant::new).map_or(Claim::Invalid, Claim::Named),
        };
        let text = |name| claims.get(name).and_then(Value::as_str).map(str::to_owned);
        let subject = text("sub").unwrap_or_else(|| "bearer".into());
        let identity = Arc::new(Identity { subject, email: text("email"), claim });
        self.verified.insert(token.into(), (identity.clone(), expiry));
        Ok(identity)
    }
}

/// What is wrong with a token whose signature is right.
fn claims_fault(fault: &ErrorKind) -> Option<Denial> {
    Some(match fault {
        ErrorKind::ExpiredSignature => EXPIRED,
        ErrorKind::ImmatureSignature => Denial::Rejected("the token is not valid yet"),
        ErrorKind::InvalidIssuer => Denial::Rejected("the token's `iss` is not --oidc-issuer"),
        ErrorKind::InvalidAudience => Denial::Rejected("the token's `aud` does not hold --oidc-audience"),
        ErrorKind::MissingRequiredClaim(_) | ErrorKind::InvalidClaimFormat(_) => {
            Denial::Rejected("the token needs a well-formed `exp`, `iss` and `aud`")
        }
        _ => return None,
    })
}
