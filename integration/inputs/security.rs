//! TLS and SASL against a real broker, as a source and as a sink.

use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::json;

use super::copying;
use crate::support::kafka::{Broker, Topic, free_ports, read_committed};
use crate::support::network::serve_http;
use crate::support::{Pipeline, Process, repository, unique_name};

/// Returns the ports of TLS, mutual TLS, and SASL over TLS.
fn secured_broker(files: &Pipeline) -> (Broker, [u16; 3]) {
    Process::start(Command::new(repository("scripts/certificates")).arg(files.path(""))).wait().succeeded();
    files.write("server.pem", files.read("server.key") + &files.read("server.crt"));
    let ([plain, controller, tls, mutual, sasl], folder) = (free_ports(), files.path(""));
    let listeners = format!(
        "PLAINTEXT://127.0.0.1:{plain},TLS://127.0.0.1:{tls},MUTUAL://127.0.0.1:{mutual},SASL://127.0.0.1:{sasl}"
    );
    let module = |name| format!("sasl.jaas.config=org.apache.kafka.common.security.{name}LoginModule required");
    let settings = [
        format!("listeners={listeners},CONTROLLER://127.0.0.1:{controller}\nadvertised.listeners={listeners}"),
        "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,TLS:SSL,MUTUAL:SSL,SASL:SASL_SSL"
            .to_owned(),
        format!("ssl.keystore.type=PEM\nssl.keystore.location={}/server.pem", folder.display()),
        format!("ssl.truststore.type=PEM\nssl.truststore.location={}/ca.crt", folder.display()),
        "listener.name.mutual.ssl.client.auth=required".to_owned(),
        "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER".to_owned(),
        format!("listener.name.sasl.plain.{} user_me=\"hunter2\";", module("plain.Plain")),
        format!("listener.name.sasl.scram-sha-256.{};", module("scram.Scram")),
        format!("listener.name.sasl.scram-sha-512.{};", module("scram.Scram")),
        format!(
            "listener.name.sasl.oauthbearer.{} unsecuredLoginStringClaim_sub=\"broker\";",
            module("oauthbearer.OAuthBearer")
        ),
    ];
    let users = [256, 512].map(|bits| format!("--add-scram=SCRAM-SHA-{bits}=[name=me,password=hunter2]"));
    (Broker::start_with([plain, controller], &settings.join("\n"), &[&users[0], &users[1]]), [tls, mutual, sasl])
}

/// Gives the client "me" an unsigned token, which the broker is set to take.
fn token_endpoint() -> String {
    let parts = [json!({ "alg": "none" }), json!({ "sub": "me", "exp": 4_000_000_000_u32 })];
    let [header, claims] = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
    serve_http(move |_, head| match head.contains("Basic bWU6aHVudGVyMg==") {
        true => (200, json!({ "access_token": format!("{header}.{claims}."), "token_type": "Bearer" })),
        false => (401, json!({ "error": "invalid_client" })),
    })
}

#[test]
fn every_way_to_log_in_works_and_a_wrong_one_is_named_without_its_secret() {
    let files = Pipeline::new("");
    let (broker, [tls, mutual, sasl]) = secured_broker(&files);
    let topic = Topic::create(&broker.address(), "events", 1, &[]);
    topic.send(0, [r#"{"n":1}"#]);
    let over = |protocol, more: &str| format!("security.protocol = '{protocol}', ssl.ca.location = 'ca.crt', {more}");
    let password = |mechanism| {
        over("SASL_SSL", &format!("sasl.mechanism = '{mechanism}', sasl.username = 'me', sasl.password = 'hunter2'"))
    };
    let oidc = format!(
        "sasl.mechanism = 'OAUTHBEARER', sasl.oauthbearer = {{ method = 'oidc', client.id = 'me', client.secret = 'hunter2', token.endpoint.url = '{}' }}",
        token_endpoint()
    );
    let certificate = "ssl.certificate.location = 'client.crt', ssl.key.location = 'client.key'";
    for (port, properties, (right, wrong), cause) in [
        (tls, over("SSL", ""), ("ca.crt", "stranger.crt"), "certificate verify failed"),
        (mutual, over("SSL", certificate), ("client.", "stranger."), "SSL"),
        (sasl, password("PLAIN"), ("hunter2", "hunter3"), "Invalid username or password"),
        (sasl, password("SCRAM-SHA-256"), ("hunter2", "hunter3"), "invalid credentials"),
        (sasl, password("SCRAM-SHA-512"), ("hunter2", "hunter3"), "invalid credentials"),
        (sasl, over("SASL_SSL", &oidc), ("hunter2", "hunter3"), "token"),
    ] {
        let (keys, prefix) =
            (format!("type = 'kafka', brokers = '127.0.0.1:{port}', properties = {{ {properties} }}"), unique_name());
        let mut pipeline = copying(&topic.source(), "n = 'int64'");
        for name in ["ca.crt", "client.crt", "client.key", "stranger.crt", "stranger.key"] {
            pipeline.write(name, files.read(name));
        }
        let source = |keys: &str| format!("{{ {keys}, topic = 'events', columns.n = 'int64' }}");
        let sink = |keys: &str| format!("{{ {keys}, topic_prefix = '{prefix}.', tables = 't' }}");
        let refused = [
            pipeline.set("sources.s", source(&keys.replace(right, wrong))).start("check"),
            pipeline
                .set("sources.s", source(&keys))
                .set("sinks.topics", sink(&keys.replace(right, wrong)))
                .start("check"),
        ];
        pipeline.set("sinks.topics", sink(&keys)).ok("backfill");
        assert_eq!(
            read_committed(&broker.address(), &format!("{prefix}.t")),
            [(r#"{"_row":0}"#.to_owned(), Some(json!({ "n": 1 })))]
        );
        for check in refused {
            assert!(!check.wait().exited(1, &[cause]).stderr.contains("hunter"));
        }
    }
}
