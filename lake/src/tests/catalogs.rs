use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::SystemTime;

use needle::store::block_on;
use sqlx::{ConnectOptions, Connection};

use super::mock::{MockS3, Reply, Request, serve};
use super::*;
use crate::{RestCatalog, SqlCatalog, TableName};

fn table_name() -> TableName {
    TableName { namespace: "db.inner".into(), name: "my t?".into() }
}

fn rest(stores: &Stores, uri: &str, secrets: Secrets) -> IcebergTable {
    let catalog =
        RestCatalog { uri: uri.into(), table: table_name(), warehouse: Some("w".into()), ..Default::default() };
    IcebergTable::new(stores, TableSpec { catalog: Catalog::Rest(catalog), snapshot_id: None }, secrets).unwrap()
}

/// What a catalog answers once it has let `request` in.
fn answer(request: &Request, table: impl FnOnce() -> Value) -> Reply {
    match request.path.as_str() {
        "/v1/config" => Reply::new(200, json!({"overrides": {"prefix": request.query["warehouse"]}}).to_string()),
        "/v1/w/namespaces/db\u{1f}inner/tables/my t?" => Reply::new(200, table().to_string()),
        _ => Reply::new(404, ""),
    }
}

#[test]
fn a_hadoop_table_is_at_its_newest_version_whatever_its_hint_says() {
    let (_folder, mut table) = new_table(usual_columns());
    (1..=10).for_each(|k| drop(table.append("", json!([{"k": k}]))));
    for hint in ["11", "\u{feff}9\r\n", "", "99", "../x"] {
        table.put("metadata/version-hint.text", hint.into());
        assert_eq!(keys(&table).len(), 10, "{hint:?}");
    }
    table.put("metadata/version-hint.text", "v3.metadata.json".into());
    assert_eq!(keys(&table), [1, 2]);
    assert!(catalog_error(open(&table.root.join("data").unwrap(), None).list(None)).contains("no Iceberg table"));
}

#[test]
fn a_folder_with_two_newest_versions_needs_its_catalog() {
    let (_folder, table) = new_table(usual_columns());
    table.put(&format!("metadata/00001-{}.metadata.json", writer::UUID), table.metadata.to_string().into());
    assert!(catalog_error(open(&table.root, None).list(None)).contains("cannot tell"));
}

#[test]
fn a_sqlite_catalog_is_read_and_never_created_or_changed() {
    let (folder, mut table) = new_table(usual_columns());
    table.append("", json!([{"k": 1}]));
    let database = folder.path().join("catalog.db");
    let rows_in = |name: Option<&str>| {
        let uri = format!("sqlite://{}", database.display());
        let catalog = Catalog::Sql(SqlCatalog { uri, name: name.map(String::from), table: table_name() });
        try_rows(&IcebergTable::new(table.root.stores(), TableSpec { catalog, snapshot_id: None }, Secrets::default())?)
    };
    let execute = |statement: String| {
        let options = sqlx::sqlite::SqliteConnectOptions::new().filename(&database);
        let done = block_on(async move {
            let mut connection = options.connect().await?;
            sqlx::query(&statement).execute(&mut connection).await?;
            connection.close().await
        });
        done.unwrap();
    };
    catalog_error(rows_in(None));
    assert!(!database.exists());
    std::fs::write(&database, "").unwrap();
    assert!(catalog_error(rows_in(None)).contains("iceberg_tables"));
    assert_eq!(database.metadata().unwrap().len(), 0);

    let columns = "catalog_name TEXT, table_namespace TEXT, table_name TEXT, metadata_location TEXT";
    execute(format!("CREATE TABLE iceberg_tables ({columns})"));
    assert!(catalog_error(rows_in(None)).contains("no table db.inner.my t?"));
    let register = |name, version| {
        let location = format!("file://{}/metadata/v{version}.metadata.json", table.root);
        execute(format!("INSERT INTO iceberg_tables VALUES ('{name}', 'db.inner', 'my t?', '{location}')"));
    };
    register("main", 2);
    assert_eq!(rows_in(None).unwrap().len(), 1);
    register("older", 1);
    assert_eq!(rows_in(Some("older")).unwrap().len(), 0);
    assert!(catalog_error(rows_in(None)).contains("--catalog-name"));
}

#[test]
fn a_bearer_token_is_sent_but_never_stored_or_shown() {
    let (_folder, mut table) = new_table(usual_columns());
    table.append("", json!([{"k": 1}]));
    let (stores, requests) = (table.root.stores().clone(), AtomicU32::new(0));
    let uri = serve(move |request| match request.header("authorization") {
        _ if requests.fetch_add(1, SeqCst) == 0 => Reply::new(503, ""),
        "Bearer hush-right" => answer(request, || json!({"metadata": table.metadata})),
        other => Reply::new(401, json!({"error": {"message": format!("{other} is unknown")}}).to_string()),
    });
    let with_token = |token: &str| rest(&stores, &uri, Secrets { token: Some(token.into()), credential: None });
    let origin = with_token("hush-right\n");
    assert_eq!(try_rows(&origin).unwrap().len(), 1);
    assert!(!format!("{:?}", origin.spec()).contains("hush"));
    let message = catalog_error(with_token("hush-wrong").list(None));
    assert!(message.contains("401 (Bearer *** is unknown); check NEEDLE_ICEBERG_TOKEN"), "{message}");
}

#[test]
fn client_credentials_are_exchanged_again_when_the_token_expires() {
    let (_folder, table) = new_table(usual_columns());
    let (stores, epoch) = (table.root.stores().clone(), Arc::new(AtomicU32::new(0)));
    let now = epoch.clone();
    let uri = serve(move |request| {
        let token = format!("token-{}", now.load(SeqCst));
        match (request.path.as_str(), &request.body[..]) {
            (
                "/v1/oauth/tokens",
                b"client_id=me&client_secret=a%3A%26b&grant_type=client_credentials&scope=catalog",
            ) => Reply::new(200, json!({"access_token": token}).to_string()),
            _ if request.header("authorization") == format!("Bearer {token}") => {
                answer(request, || json!({"metadata": table.metadata}))
            }
            _ => Reply::new(401, ""),
        }
    });
    let with = |credential: &str| rest(&stores, &uri, Secrets { token: None, credential: Some(credential.into()) });
    let origin = with("me:a:&b");
    list(&origin);
    epoch.fetch_add(1, SeqCst);
    list(&origin);
    assert!(catalog_error(with("me:wrong").list(None)).contains("OAuth2 token"));
}

#[test]
fn vended_credentials_open_the_table_alone_and_are_renewed_without_a_listing() {
    let s3 = MockS3::start();
    let mut table = Writer::create(Stores::with_options(s3.options()).locate("s3://lake/t").unwrap(), usual_columns());
    let data = table.append("", json!([{"k": 1}]));
    let (endpoint, issued, (loaded, loads)) = (s3.endpoint.clone(), AtomicU32::new(0), mpsc::channel());
    let uri = serve(move |request| {
        answer(request, || {
            assert_eq!(request.header("x-iceberg-access-delegation"), "vended-credentials");
            let number = issued.fetch_add(1, SeqCst);
            loaded.send(number).ok();
            let expiry = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() + 500;
            let keys = json!({
                "s3.access-key-id": if number == 0 { "first" } else { "renewed" },
                "s3.secret-access-key": "s",
                "s3.session-token-expires-at-ms": expiry.to_string(),
            });
            let credentials = json!([{"prefix": "s3://", "config": keys}]);
            json!({"metadata": table.metadata, "config": {"s3.endpoint": endpoint}, "storage-credentials": credentials})
        })
    });
    let stores = Stores::with_options(s3.options());
    let signer = |url: &str| {
        stores.locate(url).unwrap().stat().unwrap();
        s3.state().requests.last().unwrap().header("authorization").to_owned()
    };
    let origin = rest(&stores, &uri, Secrets::default());
    origin.keep_access().unwrap();
    assert!(!signer(&data).contains("=dummy/") && signer("s3://lake/index").contains("=dummy/"));
    // The third load starts only when the second's keys are in place.
    assert_eq!(loads.iter().nth(2), Some(2));
    assert!(signer(&data).contains("=renewed/"));
}

#[test]
fn stored_settings_keep_their_form() {
    let stored = json!({"catalog": "path", "path": "/t", "snapshot_id": 9007199254740993_i64});
    let spec: TableSpec = serde_json::from_value(stored.clone()).unwrap();
    let table = IcebergTable::new(&Stores::with_options([]), spec, Secrets::default()).unwrap();
    assert_eq!(table.spec(), needle::origin::OriginSpec::Table { settings: stored });
}
