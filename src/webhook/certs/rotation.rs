//! When certificates are renewed: publish both CAs, switch the serving certificate, drop the old CA.

use std::time::{Duration, SystemTime};

use super::material::{Pair, issue, split};

/// For a certificate that would expire during a full overlap, as after a long outage.
const HURRIED_OVERLAP: Duration = Duration::from_secs(1);

/// The contents of the Secret.
#[derive(Clone, Default, PartialEq)]
pub struct Stored {
    pub authorities: String,
    pub serving: Pair,
    /// Issued and waiting until its CA is trusted everywhere.
    pub next: Option<Pair>,
}

pub struct Policy {
    pub host: String,
    pub lifetime: Duration,
}

impl Policy {
    /// How long each step stands before the next, so that every API server and replica has seen it.
    pub fn overlap(&self) -> Duration {
        (self.lifetime / 12).min(Duration::from_secs(300))
    }

    /// As `step`, but a Secret that is lost or damaged gets back what is being served, which fails no call.
    pub fn restore_or_step(
        &self,
        stored: &Stored,
        in_use: &Stored,
        now: SystemTime,
        settled: Duration,
    ) -> Result<Option<Stored>, rcgen::Error> {
        let is_lost = stored != in_use && in_use.serving.is_valid(&in_use.authorities, &self.host, now);
        if is_lost { Ok(Some(in_use.clone())) } else { self.step(stored, now, settled) }
    }

    /// What the Secret should hold instead, if anything. `settled` is how long it has been unchanged
    /// with its authorities published.
    pub fn step(
        &self,
        stored: &Stored,
        now: SystemTime,
        settled: Duration,
    ) -> Result<Option<Stored>, rcgen::Error> {
        let is_valid = |pair: &Pair, time: SystemTime| pair.is_valid(&stored.authorities, &self.host, time);
        let next = stored.next.as_ref().filter(|next| is_valid(next, now));
        let promoted = next.map(|next| Stored {
            authorities: stored.authorities.clone(),
            serving: next.clone(),
            next: None,
        });
        let authorities = split(&stored.authorities);
        let issuer = authorities.iter().find(|authority| stored.serving.is_valid(authority, &self.host, now));
        Ok(match (issuer, promoted) {
            (None, None) => issue(&self.host, now, self.lifetime)
                .map(|(authorities, serving)| Some(Stored { authorities, serving, next: None }))?,
            (None, promoted) => promoted,
            (Some(_), Some(promoted)) => {
                let can_wait = is_valid(&stored.serving, now + self.overlap());
                (settled >= if can_wait { self.overlap() } else { HURRIED_OVERLAP }).then_some(promoted)
            }
            (Some(issuer), None) if authorities.len() > 1 => (settled >= self.overlap()).then(|| Stored {
                authorities: issuer.clone(),
                serving: stored.serving.clone(),
                next: None,
            }),
            (Some(_), None) if is_valid(&stored.serving, now + self.lifetime / 3) => None,
            (Some(issuer), None) => {
                let (authority, next) = issue(&self.host, now, self.lifetime)?;
                Some(Stored {
                    authorities: authority + issuer,
                    serving: stored.serving.clone(),
                    next: Some(next),
                })
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_step_is_trusted_by_the_bundles_before_and_after_it() {
        let policy = Policy { host: "mainstay.system.svc".into(), lifetime: Duration::from_secs(1200) };
        let mut now = SystemTime::now();
        let mut stored = policy.step(&Stored::default(), now, Duration::ZERO).unwrap().unwrap();
        let (mut settled, mut switches) = (Duration::ZERO, 0);
        for _ in 0..120 {
            (now, settled) = (now + policy.overlap() / 4, settled + policy.overlap() / 4);
            let Some(next) = policy.step(&stored, now, settled).unwrap() else { continue };
            assert!(next.serving.is_valid(&stored.authorities, &policy.host, now));
            assert!(stored.serving.is_valid(&next.authorities, &policy.host, now));
            assert!(split(&next.authorities).len() <= 2);
            switches += usize::from(next.serving != stored.serving);
            (stored, settled) = (next, Duration::ZERO);
        }
        assert_eq!(switches, 3);
    }

    #[test]
    fn a_certificate_that_is_about_to_expire_does_not_wait_out_the_overlap() {
        let (policy, issued) =
            (Policy { host: "host".into(), lifetime: Duration::from_secs(1200) }, SystemTime::now());
        let late = issued + Duration::from_secs(1190);
        let first = policy.step(&Stored::default(), issued, Duration::ZERO).unwrap().unwrap();
        let staged = policy.step(&first, late, Duration::ZERO).unwrap().unwrap();
        assert!(Some(policy.step(&staged, late, HURRIED_OVERLAP).unwrap().unwrap().serving) == staged.next);
    }

    #[test]
    fn damage_or_another_host_is_replaced_at_once() {
        let (policy, now) =
            (Policy { host: "127.0.0.1".into(), lifetime: Duration::from_secs(1200) }, SystemTime::now());
        let fresh = || policy.step(&Stored::default(), now, Duration::ZERO).unwrap().unwrap();
        let good = fresh();
        assert!(policy.step(&good, now, Duration::MAX).unwrap().is_none());
        let wrong_key =
            Stored { serving: Pair { key: fresh().serving.key, ..good.serving.clone() }, ..good.clone() };
        for damaged in [wrong_key, Stored { authorities: "junk".into(), ..good.clone() }] {
            assert!(policy.step(&damaged, now, Duration::ZERO).unwrap().is_some());
        }
        assert!(
            Policy { host: "other".into(), ..policy }.step(&good, now, Duration::ZERO).unwrap().is_some()
        );
    }
}
