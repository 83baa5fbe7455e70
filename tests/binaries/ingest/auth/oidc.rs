//! JWTs, and the provider's keys.

use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp};

use super::issuer::Key;
use super::*;

#[test]
fn a_jwt_needs_the_issuers_signature_its_name_the_audience_and_time_left() {
    let (scratch, issuer, now) = (scratch_with(&[]), Issuer::start(), get_current_timestamp());
    let lake = Lake::run(lake_command(&scratch, &format!("{} --query-token old --token older", issuer.flags())));
    for good in [json!({}), json!({"aud": ["other", "needle"]}), json!({"nbf": now + 30}), json!({"sub": null})] {
        assert_eq!(lake.bearing(&issuer.token(good.clone())).statuses(), LET_IN, "{good}");
    }
    let faults = json!([
        {"exp": now - 1}, {"exp": null}, {"exp": "never"}, {"nbf": now + 3600},
        {"aud": "other"}, {"aud": []}, {"aud": null}, {"iss": format!("{}/other", issuer.url)}, {"iss": null},
    ]);
    for fault in faults.as_array().unwrap() {
        assert_eq!(lake.bearing(&issuer.token(fault.clone())).statuses(), [401; 3], "{fault}");
    }

    let (claims, encode) = (issuer.claims(json!({})), |part: &Value| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
    let unsigned = format!("{}.{}.", encode(&json!({"alg": "none"})), encode(&claims));
    // Even a provider that publishes a shared secret does not make it a way in.
    issuer.state.lock().keys.push(json!({"kty": "oct", "k": BASE64_URL_SAFE_NO_PAD.encode("secret")}));
    let secret = EncodingKey::from_secret(b"secret").unwrap();
    let shared = jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &secret).unwrap();
    let altered = issuer.key.sign(&claims).replace(&encode(&claims), &encode(&issuer.claims(json!({"org": "bolt"}))));
    for token in [&unsigned, &shared, &altered, &Key::new("first").sign(&claims), "old", "older", "a.b.c", ""] {
        assert_eq!(lake.bearing(token).statuses(), [401; 3], "{token}");
    }
    assert_eq!(lake.sending(&[]).statuses(), [401; 3]);
}

#[test]
fn a_shipper_may_send_its_jwt_as_a_password_or_an_api_key() {
    let (scratch, issuer) = (scratch_with(&[]), Issuer::start());
    let (lake, token) = (Lake::run(lake_command(&scratch, &issuer.flags())), issuer.token(json!({})));
    let pair = BASE64_STANDARD.encode(format!("shipper:{token}"));
    for credentials in [format!("Basic {pair}"), format!("ApiKey {pair}"), format!("ApiKey {token}")] {
        assert_eq!(lake.sending(&[&format!("Authorization: {credentials}")]).statuses(), [201, 401, 401]);
    }
    assert!(!lake.process.log().contains(&token));
}

#[test]
fn a_token_that_was_let_in_still_expires() {
    let (scratch, issuer) = (scratch_with(&[]), Issuer::start());
    let (lake, expiry) = (Lake::run(lake_command(&scratch, &issuer.flags())), get_current_timestamp() + 4);
    let client = lake.bearing(&issuer.token(json!({"exp": expiry})));
    assert_eq!(client.query("GET /api/v1/index-templates", "").status, 200);
    eventually("its time is up", || get_current_timestamp() >= expiry);
    assert_eq!(client.statuses(), [401; 3]);
}

#[test]
fn a_tenant_claim_must_be_there_and_be_an_id_and_it_overrides_the_header() {
    let (scratch, issuer) = (scratch_with(&[]), Issuer::start());
    let lake = Lake::run(lake_command(&scratch, &format!("{} --trust-scope-header", issuer.flags())));
    for org in [json!(null), json!(" "), json!(7), json!("../a"), json!(["acme"]), json!("a".repeat(129))] {
        let client = lake.bearing(&issuer.token(json!({"org": org})));
        assert_eq!(client.statuses(), [403; 3], "{org}");
    }
    let client = lake.bearing(&issuer.token(json!({})));
    assert_eq!(client.scoped("bolt").write().status, 403);
    let tenants = std::fs::read_dir(scratch.path("lake/tenants")).unwrap().map(|folder| folder.unwrap().file_name());
    assert_eq!(Vec::from_iter(tenants), ["default"], "a refusal makes nothing");
    assert_eq!([client.scoped("acme").statuses(), client.scoped("Acme").statuses()], [LET_IN, [403, 200, 200]]);
    let reasons = ["claim_missing", "claim_invalid", "header_mismatch"];
    assert_eq!(reasons.map(|reason| lake.denials("ingest", reason)), [1.0, 5.0, 2.0]);
    assert_eq!([lake.denials("query", reasons[0]), lake.denials("query", reasons[1])], [2.0, 10.0]);
}

#[test]
fn a_new_key_works_at_once_and_a_withdrawn_one_takes_its_tokens_with_it() {
    let (scratch, issuer) = (scratch_with(&[]), Issuer::start());
    let lake = Lake::run(lake_command(&scratch, &issuer.flags()));
    let (old, mut key) = (lake.bearing(&issuer.token(json!({}))), Key::new("second"));
    assert_eq!(old.statuses(), LET_IN);
    issuer.state.lock().keys = vec![Key::new("spare").public(), key.public()];
    assert_eq!(lake.bearing(&key.sign(&issuer.claims(json!({})))).statuses(), LET_IN);
    key.id = None;
    assert_eq!(lake.bearing(&key.sign(&issuer.claims(json!({})))).statuses(), LET_IN);

    let (started, fetches) = (Instant::now(), issuer.state.lock().key_fetches);
    std::thread::scope(|threads| {
        for _ in 0..30 {
            threads.spawn(|| assert_eq!(old.write().status, 401));
        }
    });
    assert!(issuer.state.lock().key_fetches - fetches <= 1 + started.elapsed().as_secs() as usize / 2);
}

#[test]
fn nobody_gets_in_until_the_provider_answers_and_known_keys_outlast_a_short_outage() {
    let (scratch, issuer) = (scratch_with(&[]), Issuer::start());
    issuer.state.lock().is_down = true;
    let lake = Lake::run(lake_command(&scratch, &issuer.flags()));
    let client = lake.bearing(&issuer.token(json!({})));
    assert_retryable(&client.write(), 503);
    assert_retryable(&client.query("GET /api/v1/indexes", ""), 503);
    assert_retryable(&client.send(lake.lookups, "GET /v1/indexes", ""), 503);
    issuer.state.lock().is_down = false;
    assert_eq!(client.statuses(), LET_IN);

    issuer.state.lock().is_down = true;
    assert_retryable(&lake.bearing(&Key::new("second").sign(&issuer.claims(json!({})))).write(), 503);
    assert_eq!(lake.bearing(&issuer.token(json!({"sub": "bob"}))).statuses(), LET_IN);
}

#[test]
fn a_discovery_document_of_another_issuer_is_not_followed() {
    let (scratch, issuer) = (scratch_with(&[]), Issuer::start());
    issuer.state.lock().discovery["issuer"] = json!(format!("{}/other", issuer.url));
    let lake = Lake::run(lake_command(&scratch, &issuer.flags()));
    assert_retryable(&lake.bearing(&issuer.token(json!({}))).write(), 503);
    assert_mentions(&lake.process.log(), &["calls itself", "--oidc-issuer"]);
    assert_eq!(issuer.state.lock().key_fetches, 0);
}
