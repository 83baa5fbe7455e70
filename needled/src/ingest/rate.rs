//! The limit on writes a second.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use lake::engine::Tenant;
use parking_lot::Mutex;

/// Reads the flag. 0 is no limit.
pub fn per_second(text: &str) -> Result<f64, &'static str> {
    let rate = if text.is_empty() || text.eq_ignore_ascii_case("off") { Some(0.0) } else { text.parse().ok() };
    rate.filter(|rate| *rate == 0.0 || (1e-6..=1e9).contains(rate)).ok_or("give requests a second, such as 100, or off")
}

/// A steady rate for each tenant, with bursts of up to a second's worth.
pub struct RateLimit {
    interval: Duration,
    /// How far ahead of its steady rate a tenant may be.
    slack: Duration,
    /// When each tenant's next write would be due at the steady rate.
    due: Mutex<HashMap<Tenant, Instant>>,
}

impl RateLimit {
    pub fn new(per_second: f64) -> Option<Self> {
        let interval = Duration::try_from_secs_f64(1.0 / per_second).ok()?;
        Some(RateLimit { interval, slack: Duration::from_secs(1).saturating_sub(interval), due: Mutex::default() })
    }

    /// Counts a write, or says how long it is until one would be allowed.
    pub fn take(&self, tenant: &Tenant, now: Instant) -> Result<(), Duration> {
        let mut tenants = self.due.lock();
        if tenants.len() == tenants.capacity() {
            // One whose time has come is as good as new, and ids that never get to store a row must not pile up.
            tenants.retain(|_, due| *due > now);
        }
        let due = tenants.entry(tenant.clone()).or_insert(now);
        let ahead = due.saturating_duration_since(now);
        if ahead > self.slack {
            return Err(ahead - self.slack);
        }
        *due = now + ahead + self.interval;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seconds_worth_passes_at_once_and_refusals_cost_nothing() {
        let (limit, start) = (RateLimit::new(4.0).unwrap(), Instant::now());
        let at = |millis| {
            limit.take(&Tenant::default(), start + Duration::from_millis(millis)).map_err(|wait| wait.as_millis())
        };
        assert_eq!(
            [0, 0, 0, 0, 0, 100, 250, 250].map(at),
            [Ok(()), Ok(()), Ok(()), Ok(()), Err(250), Err(150), Ok(()), Err(250)]
        );
        assert_eq!([60_000; 10].map(at).iter().flatten().count(), 4, "idle time earns one burst at most");
    }

    #[test]
    fn zero_and_off_are_no_limit() {
        assert!(["0", "off", "OFF"].iter().all(|text| RateLimit::new(per_second(text).unwrap()).is_none()));
        assert!(["-1", "NaN", "inf", "fast"].iter().all(|text| per_second(text).is_err()));
    }
}
