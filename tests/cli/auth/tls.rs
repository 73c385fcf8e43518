//! Trust, client certificates, and the checks on PEM files.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;

use super::numbers;
use crate::support::{Authority, Command, Reply, Server, enrich};

fn serve(config: Arc<ServerConfig>) -> Server {
    Server::start_tls(config, |request| Reply::text(request.last_segment())).may_be_idle()
}

fn command(server: &Server) -> Command {
    enrich(&[&server.url("/${data}")]).lines(&["a"])
}

fn trusting(server: &Server, pem: impl AsRef<[u8]>) -> Command {
    command(server)
        .args(&["--cacert", "ca.pem"])
        .file("ca.pem", pem)
}

/// A server with a certificate like that of `openssl req -x509 -subj /CN=127.0.0.1`, and its PEM.
fn self_signed(change: impl FnOnce(&mut CertificateParams)) -> (Server, String) {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
        .distinguished_name
        .push(DnType::CommonName, "127.0.0.1");
    change(&mut params);
    let key = KeyPair::generate().unwrap();
    let certificate = params.self_signed(&key).unwrap();
    let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
    #[expect(deprecated, reason = "there is only one provider to choose")]
    let config = ServerConfig::builder()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.der().clone()], key);
    (serve(Arc::new(config.unwrap())), certificate.pem())
}

#[test]
fn a_private_authority_is_trusted_and_connections_are_kept() {
    let authority = Authority::new();
    let server = serve(authority.server());
    trusting(&server, authority.pem())
        .lines(&numbers(200))
        .run()
        .assert_code(0)
        .assert_lines(&numbers(200));
    assert!(server.connections() <= 16);
}

#[test]
fn a_bundle_saved_on_windows_is_read() {
    let authority = Authority::new();
    let bundle = format!(
        "\u{feff}{}# Another\n{}",
        authority.pem(),
        Authority::new().pem()
    )
    .replace('\n', "\r\n");
    trusting(&serve(authority.server()), bundle)
        .run()
        .assert_code(0)
        .assert_lines(&["a"]);
}

#[test]
fn cacert_replaces_the_system_store() {
    let authority = Authority::new();
    let server = serve(authority.server());
    let with_store = |command: Command| {
        command
            .file("system.pem", authority.pem())
            .env("SSL_CERT_FILE", "system.pem")
    };
    with_store(command(&server)).run().assert_code(0);
    with_store(trusting(&server, Authority::new().pem()))
        .run()
        .assert_code(1);
}

#[test]
fn an_untrusted_certificate_is_not_retried_and_names_the_flags() {
    let server = serve(Authority::new().server());
    command(&server)
        .run()
        .assert_code(1)
        .assert_stderr_has("not trusted")
        .assert_stderr_has("--cacert");
    assert_eq!((server.connections(), server.count()), (1, 0));
    command(&server)
        .arg("--insecure")
        .run()
        .assert_code(0)
        .assert_lines(&["a"]);
}

#[test]
fn a_certificate_for_another_name_is_refused() {
    let authority = Authority::new();
    let server = serve(authority.server_named(&["other.test"]));
    trusting(&server, authority.pem())
        .run()
        .assert_code(1)
        .assert_stderr_has("other.test");
}

#[test]
fn a_self_signed_certificate_is_trusted_only_as_itself_in_date_and_for_its_name() {
    let (server, pem) = self_signed(|_| {});
    trusting(&server, pem)
        .run()
        .assert_code(0)
        .assert_lines(&["a"]);
    trusting(&server, self_signed(|_| {}).1)
        .run()
        .assert_code(1)
        .assert_stderr_has("not trusted");

    let (server, pem) = self_signed(|params| params.not_after = rcgen::date_time_ymd(2001, 1, 1));
    trusting(&server, pem)
        .run()
        .assert_code(1)
        .assert_stderr_has("expired");

    let (server, pem) = self_signed(|params| {
        params
            .distinguished_name
            .push(DnType::CommonName, "127.0.0.10")
    });
    trusting(&server, pem)
        .run()
        .assert_code(1)
        .assert_stderr_has("not valid for");

    // Other names outrank the common name.
    let (server, pem) = self_signed(|params| {
        params.subject_alt_names = vec![rcgen::SanType::DnsName("other.test".try_into().unwrap())]
    });
    trusting(&server, pem)
        .run()
        .assert_code(1)
        .assert_stderr_has("other.test");
}

#[test]
fn a_client_certificate_comes_from_two_files_or_one() {
    let authority = Authority::new();
    let server = serve(authority.server_requiring_certificate());
    let client = authority.issue(&["client"]);
    let command = || trusting(&server, authority.pem()).args(&["--cert", "cert.pem"]);
    command()
        .args(&["--cert-key", "key.pem"])
        .file("cert.pem", &client.certificate)
        .file("key.pem", &client.key)
        .run()
        .assert_code(0);
    command()
        .file("cert.pem", client.key + &client.certificate)
        .run()
        .assert_code(0);
    assert_eq!(server.count(), 2);
}

#[test]
fn a_missing_or_refused_client_certificate_names_the_flag() {
    let authority = Authority::new();
    let server = serve(authority.server_requiring_certificate());
    trusting(&server, authority.pem())
        .run()
        .assert_code(1)
        .assert_stderr_has("wants a client certificate")
        .assert_stderr_has("--cert");
    let stranger = Authority::new().issue(&["client"]);
    trusting(&server, authority.pem())
        .args(&["--cert", "cert.pem"])
        .file("cert.pem", stranger.certificate + &stranger.key)
        .run()
        .assert_code(1)
        .assert_stderr_has("refused the client certificate");
    assert_eq!(server.count(), 0);
}

#[test]
fn pem_files_are_checked_at_start() {
    let authority = Authority::new();
    let (client, other) = (authority.issue(&["client"]), authority.issue(&["other"]));
    let server = Server::never_called();
    for (args, message) in [
        ("--cacert none.pem", "--cacert none.pem: cannot read"),
        (
            "--cacert key.pem",
            "--cacert key.pem: it holds no PEM certificate",
        ),
        (
            "--cacert junk.pem",
            "--cacert junk.pem: certificate 1 in it is damaged",
        ),
        (
            "--cert cert.pem --cert-key none.pem",
            "--cert-key none.pem: cannot read",
        ),
        (
            "--cert cert.pem --cert-key other.pem",
            "--cert-key other.pem: the key does not match",
        ),
        (
            "--cert cert.pem --cert-key cut.pem",
            "--cert-key cut.pem: it holds no PEM private key",
        ),
        (
            "--cert cert.pem --cert-key locked.pem",
            "--cert-key locked.pem: the key is encrypted",
        ),
        ("--cert cert.pem", "with no --cert-key"),
        ("--cert-key key.pem", "--cert"),
    ] {
        command(&server)
            .args(&args.split(' ').collect::<Vec<_>>())
            .file("cert.pem", &client.certificate)
            .file("key.pem", &client.key)
            .file("other.pem", &other.key)
            .file("cut.pem", &client.key[..150])
            .file(
                "locked.pem",
                client.key.replace("PRIVATE", "ENCRYPTED PRIVATE"),
            )
            .file(
                "junk.pem",
                "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n",
            )
            .run()
            .assert_refused(message)
            .assert_stderr_lacks(client.key.lines().nth(1).unwrap());
    }
}

#[test]
fn large_bodies_cross_tls_whole() {
    let authority = Authority::new();
    let server = Server::start_tls(authority.server(), |request| {
        Reply::text(request.text()).chunked()
    });
    let line = numbers(200_000).join(" ");
    enrich(&[
        &server.url("/"),
        "--insecure",
        "--lookup",
        "--body",
        "=${data}",
    ])
    .lines(&[&line])
    .run()
    .assert_code(0)
    .assert_lines(&[format!("={line}")]);
}
