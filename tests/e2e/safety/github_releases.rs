//! The GitHub preset's releases, assets and archives, with the real `gh`.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::github::gh;
use super::*;

const HOSTS: [&str; 4] = [
    "api.github.com",
    "uploads.github.com",
    "codeload.github.com",
    "release-assets.githubusercontent.com",
];
const REPOSITORY: &str = "https://api.github.com/repos/o/r";

/// Enough of GitHub for one release with one asset.
#[derive(Default)]
struct Release {
    creations: usize,
    is_published: bool,
    asset: Option<Vec<u8>>,
    rejects_uploads: bool,
}

impl Release {
    fn to_json(&self) -> Value {
        let asset = json!({"name": "app.bin", "url": format!("{REPOSITORY}/releases/assets/5")});
        json!({
            "id": 1, "tag_name": "v1", "draft": !self.is_published,
            "url": format!("{REPOSITORY}/releases/1"),
            "upload_url": "https://uploads.github.com/repos/o/r/releases/1/assets{?name,label}",
            "tarball_url": format!("{REPOSITORY}/tarball/v1"),
            "assets": Vec::from_iter(self.asset.as_ref().map(|_| asset)),
        })
    }

    fn answer(&mut self, request: &Message) -> Vec<u8> {
        let json = |status, body: Value| {
            respond_with(status, &["Content-Type: application/json"], body.to_string().as_bytes())
        };
        let redirect = |url: &str| respond_with(302, &[&format!("Location: {url}")], b"");
        let method = request.start_line.split(' ').next().unwrap();
        let path = request.target().split('?').next().unwrap().trim_start_matches("/repos/o/r");
        match (method, path) {
            ("POST", "/releases") => {
                self.creations += 1;
                json(201, self.to_json())
            }
            ("PATCH", "/releases/1") => {
                self.is_published = request.json()["draft"] == false;
                json(200, self.to_json())
            }
            ("GET", "/releases/tags/v1") if self.is_published => json(200, self.to_json()),
            ("POST", "/releases/1/assets") if self.rejects_uploads || self.asset.is_some() => {
                json(422, json!({"message": "Validation Failed"}))
            }
            ("POST", "/releases/1/assets") => {
                self.asset = Some(request.body.clone());
                json(201, json!({"id": 5}))
            }
            ("DELETE", "/releases/assets/5") => {
                self.asset = None;
                respond(204, "")
            }
            ("GET", "/releases/assets/5") => redirect(&format!("https://{}/file", HOSTS[3])),
            ("GET", "/file") => respond_with(200, &[], self.asset.as_ref().unwrap()),
            ("GET", "/tarball/v1") => redirect("https://codeload.github.com/o/r/tar.gz/v1"),
            ("GET", "/o/r/tar.gz/v1") => {
                respond_with(200, &["Content-Disposition: attachment; filename=r.tgz"], b"source")
            }
            ("POST", "/graphql") => json(200, json!({"data": {"repository": {"release": null}}})),
            _ => respond(404, ""),
        }
    }
}

#[test]
#[ignore = "needs gh"]
fn gh_makes_one_release_across_a_failed_upload_and_can_replace_and_download_its_asset() {
    let (world, ca) = (World::empty(), TestCa::new());
    let release = Arc::new(Mutex::new(Release { rejects_uploads: true, ..Release::default() }));
    let served = release.clone();
    let upstream = Upstream::scripted_tls(&ca, &HOSTS, move |request: &Message, _| {
        served.lock().unwrap().answer(request)
    });
    let address = upstream.address.to_string();
    let _gateway = world.with_presets("github", &ca, &HOSTS.map(|host| (host, &*address)), "");
    let content = b"\xff\x00 not text";
    world.write("app.bin", content);

    // gh tries to delete its draft. That is denied, so the draft that the retry is given still exists.
    let create = "release create v1 app.bin --notes First";
    gh(&world, create).exits(1).says("cleaning up draft failed");
    release.lock().unwrap().rejects_uploads = false;
    gh(&world, create).exits(0);
    gh(&world, "release upload v1 app.bin --clobber").exits(0);
    {
        let release = release.lock().unwrap();
        assert_eq!((release.creations, release.is_published), (1, true));
        assert_eq!(release.asset.as_deref(), Some(&content[..]));
    }

    gh(&world, "release download v1 --dir got").exits(0);
    assert_eq!(std::fs::read(world.path("got/app.bin")).unwrap(), content);
    gh(&world, "release download v1 --archive tar.gz --output source.tgz").exits(0);
    assert_eq!(world.read("source.tgz"), "source");
}
