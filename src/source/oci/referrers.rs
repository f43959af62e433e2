//! Lists what refers to an image, which is where newer signatures are.

use http::{HeaderMap, header::LINK};
use reqwest::Url;

use super::{image_manifest::Descriptor, repository::Repository};

const PAGES: usize = 20;
const KEPT: usize = 100;

/// The likeliest signatures come first, and of those the last listed.
#[derive(Default)]
pub struct Referrers {
    pub found: Vec<Descriptor>,
    /// Why there may be more.
    pub faults: Vec<String>,
}

/// From the API, and from the tag that stands in for it: a mirror may have been filled either way.
pub async fn list(repository: &mut Repository<'_>, digest: &str) -> Referrers {
    let mut referrers = Referrers::default();
    let listed = referrers.add_pages(repository, digest).await;
    let tagged = repository.manifest(&digest.replace(':', "-")).await;
    let tagged = tagged.map(|index| referrers.add(index.unwrap_or_default().1.manifests));
    referrers.faults.extend([listed, tagged].into_iter().filter_map(Result::err));
    referrers
}

impl Referrers {
    async fn add_pages(&mut self, repository: &mut Repository<'_>, digest: &str) -> Result<(), String> {
        let mut url = repository.url(&format!("referrers/{digest}"))?;
        for number in 0..PAGES {
            let Some((index, headers)) = repository.referrers_page(url.clone()).await? else {
                return if number == 0 { Ok(()) } else { Err("a page of its referrers is missing".into()) };
            };
            self.add(index.manifests);
            let Some(next) = next_page(&url, &headers)? else { return Ok(()) };
            url = next;
        }
        Err(format!("its referrers fill more than {PAGES} pages"))
    }

    /// The fallback index may not give a signature's type, so other types are only put last.
    fn add(&mut self, page: Vec<Descriptor>) {
        self.found.splice(..0, page.into_iter().rev());
        self.found.sort_by_key(|entry| {
            !["sigstore", "cosign"].iter().any(|name| entry.artifact_type.contains(name))
        });
        self.found.truncate(KEPT);
    }
}

pub fn next_page(current: &Url, headers: &HeaderMap) -> Result<Option<Url>, String> {
    let is_next = |parameter: &str| {
        let (name, value) = parameter.split_once('=').unwrap_or_default();
        name.trim().eq_ignore_ascii_case("rel")
            && value.split(['"', ' ', ',']).any(|word| word.eq_ignore_ascii_case("next"))
    };
    let texts = headers.get_all(LINK).iter().filter_map(|value| value.to_str().ok());
    let mut links = texts.flat_map(|text| text.split('<')).filter_map(|link| link.split_once('>'));
    let Some((target, _)) = links.find(|(_, parameters)| parameters.split(';').any(is_next)) else {
        return Ok(None);
    };
    let next = current.join(target).ok().filter(|next| next.origin() == current.origin());
    next.map(Some).ok_or("the next page of a list is not on the registry".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_page_is_followed_on_the_same_registry_only() {
        let current = "https://r.example/v2/a/referrers/d".parse().unwrap();
        for (link, expected) in [
            (r#"</v2/p?last=a,b>; rel="next""#, Ok(Some("https://r.example/v2/p?last=a,b"))),
            (
                r#"<?n=1>; rel=prev, <?n=3>;title="x"; REL=next, <?n=9>"#,
                Ok(Some("https://r.example/v2/a/referrers/d?n=3")),
            ),
            (r#"</p>; rel="prev"; title="next""#, Ok(None)),
            ("><;=", Ok(None)),
            ("<http://r.example/p>; rel=next", Err(())),
            ("<//other.example/p>; rel=next", Err(())),
        ] {
            let next = next_page(&current, &HeaderMap::from_iter([(LINK, link.parse().unwrap())]));
            assert_eq!(next.map_err(drop), expected.map(|url| url.map(|url| url.parse().unwrap())), "{link}");
        }
    }
}
