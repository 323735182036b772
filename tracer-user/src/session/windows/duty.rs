//! Decides when one process's windows open and how long they last, so that on average it pays less than a limit.
//!
//! The process earns credit as it runs, and its probes spend that. A window opens when the credit reaches a random
//! threshold, and lasts for as long as the credit is expected to.

use crate::topics::{calls::fold::cost::Spent, tensors::fold::windows::Fit};

const MS: f64 = 1e6;
/// The part of the limit that is spent. The rest allows for the error in the estimate of the cost.
const SPENT_PART: f64 = 0.75;
/// The mean time from one window to the next, unless tensors need longer windows.
const PERIOD_NS: f64 = 3000.0 * MS;
const MAX_STRETCH: f64 = 8.0;
/// Setting or removing a probe holds up every `fork` on the machine while the kernel visits each process that has the file.
/// So more processes than this have their windows that much less often, and longer.
const PROCESSES_PER_PERIOD: f64 = 12.0;
/// The CPU time of the first window, and of the shortest.
const FIRST_NS: f64 = 20.0 * MS;
const SHORTEST_NS: f64 = 5.0 * MS;
/// A window is never planned further ahead than this, for each busy thread, nor by more than this many times what has
/// been seen. A job can begin to make calls at any moment.
const AHEAD_NS: f64 = 250.0 * MS;
const GROWTH: f64 = 4.0;
/// How much of the earlier windows' CPU time counts towards the expected cost of the next.
const MEMORY_NS: f64 = 100.0 * MS;
/// A process that hardly runs still earns for this part of the time.
const IDLE_PART: f64 = 0.25;
/// The calls that are always traced take at most this part of the credit, so that windows go on.
const ALWAYS_PART: f64 = 0.75;
/// A process that has been idle for this long gets a window whatever its credit, since it may be hung.
const IDLE_NS: f64 = 5000.0 * MS;

pub struct Duty {
    /// The share of the time that may be spent.
    share: f64,
    stretch: f64,
    /// How many processes are sampled beside each other.
    pub processes: usize,
    credit_ns: f64,
    /// The threshold, as a multiple of the credit of one period.
    luck: f64,
    /// What frequent calls have lately cost, and in how much of the process's CPU time.
    cost_ns: f64,
    known_ns: f64,
    /// The CPU time of the current window, or of the last.
    window_ns: f64,
    /// How many processors the process has lately kept busy.
    threads: f64,
    idle_ns: f64,
    /// The running totals of what was earned, and of what the calls that are always traced have cost.
    earned_ns: f64,
    always_ns: f64,
    spent: Spent,
}

impl Duty {
    pub fn new(percent: f64, spent: Spent) -> Self {
        let [credit_ns, luck, cost_ns, known_ns, window_ns, idle_ns, earned_ns, always_ns] = [0.0; 8];
        let (share, stretch, threads) = (percent / 100.0 * SPENT_PART, 1.0, 1.0);
        Self {
            share,
            stretch,
            processes: 1,
            credit_ns,
            luck,
            cost_ns,
            known_ns,
            window_ns,
            threads,
            idle_ns,
            earned_ns,
            always_ns,
            spent,
        }
    }

    pub fn threads(&self) -> f64 {
        self.threads
    }

    fn quantum_ns(&self) -> f64 {
        self.share * PERIOD_NS * self.stretch.max(self.processes as f64 / PROCESSES_PER_PERIOD)
    }

    /// The part of a window's CPU time that goes to its probes.
    fn rate(&self) -> f64 {
        self.cost_ns / self.known_ns.max(1.0)
    }

    /// Accounts for a time in which the process ran for `cpu_ns`. `spent` has its running totals.
    pub fn pass(&mut self, wall_ns: u64, cpu_ns: u64, spent: Spent) {
        let (wall, cpu) = (wall_ns as f64, cpu_ns as f64);
        let before = std::mem::replace(&mut self.spent, spent);
        let frequent = (spent.frequent_ns - before.frequent_ns) as f64;
        let earned = self.share * cpu.clamp(wall * IDLE_PART, wall);
        let always = (spent.all_ns - before.all_ns) as f64 - frequent;
        let charged = |always_ns: f64, earned_ns: f64| always_ns.min(earned_ns * ALWAYS_PART);
        let due = charged(self.always_ns + always, self.earned_ns + earned) - charged(self.always_ns, self.earned_ns);
        (self.earned_ns, self.always_ns) = (self.earned_ns + earned, self.always_ns + always);
        self.credit_ns = (self.credit_ns + earned - due - frequent).min(1.5 * self.quantum_ns());
        self.threads += (cpu / wall.max(1.0) - self.threads) * (wall / (4.0 * AHEAD_NS)).min(1.0);
        self.idle_ns = if cpu < wall / 50.0 { self.idle_ns + wall } else { 0.0 };
    }

    /// Accounts for traps that recorded nothing. They are in the running totals from here on.
    pub fn pay(&mut self, ns: u64) {
        self.credit_ns -= ns as f64;
        self.spent.all_ns += ns;
    }

    /// Takes note that frequent calls cost `cost_ns` in `cpu_ns` more of a window.
    pub fn observe(&mut self, cost_ns: u64, cpu_ns: u64) {
        let kept = (MEMORY_NS / self.known_ns.max(1.0)).min(1.0);
        (self.cost_ns, self.known_ns) = (self.cost_ns * kept + cost_ns as f64, self.known_ns * kept + cpu_ns as f64);
        self.window_ns += cpu_ns as f64;
    }

    pub fn adapt(&mut self, fit: Fit) {
        let factor = match fit {
            Fit::Ample => 0.5,
            Fit::Enough => 1.0,
            Fit::TooShort => 2.0,
        };
        self.stretch = (self.stretch * factor).clamp(1.0, MAX_STRETCH);
    }

    pub fn is_due(&self) -> bool {
        let is_cheap = self.credit_ns >= 0.0 && self.rate() * self.threads.max(1.0) < self.share;
        is_cheap || self.credit_ns >= self.luck * self.quantum_ns() || self.idle_ns >= IDLE_NS
    }

    /// Returns the CPU time that a window which opens now is to last. `chance` is a random number from 0 to 1.
    pub fn open(&mut self, chance: f64) -> u64 {
        let ns = if self.known_ns == 0.0 { FIRST_NS } else { self.ahead_ns().max(SHORTEST_NS) };
        (self.luck, self.window_ns, self.idle_ns) = (0.75 + chance / 2.0, 0.0, 0.0);
        ns as u64
    }

    /// Returns for how much more CPU time the open window can last.
    pub fn left_ns(&self) -> u64 {
        self.ahead_ns().max(0.0) as u64
    }

    fn ahead_ns(&self) -> f64 {
        let affordable = if self.cost_ns == 0.0 { f64::MAX } else { self.credit_ns / self.rate() };
        affordable.min(AHEAD_NS * self.threads.max(1.0)).min((GROWTH * self.window_ns).max(FIRST_NS))
    }

    /// Returns the percentage of the time that the calls which are always traced have cost, if that alone is over the limit.
    pub fn excess_percent(&self) -> Option<f64> {
        let is_over = self.earned_ns > self.share * PERIOD_NS && self.always_ns * SPENT_PART > self.earned_ns;
        is_over.then(|| 100.0 * self.share * self.always_ns / self.earned_ns)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TURN_NS: u64 = 100_000_000;

    #[test]
    fn many_processes_have_no_more_windows_together_than_a_dozen() {
        let turns_until_due = |processes| {
            let mut duty = Duty { processes, ..Duty::new(1.0, Spent::default()) };
            duty.open(0.5);
            duty.observe(1, 2);
            (1..).find(|_| {
                duty.pass(TURN_NS, TURN_NS, Spent::default());
                duty.is_due()
            })
        };
        assert_eq!([1, 12, 48].map(turns_until_due), [30, 30, 120].map(Some));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// The probes take `rate` of a window, and the calls that are always traced take `always` of all the time.
        #[test]
        fn a_busy_process_pays_less_than_its_limit_and_keeps_getting_windows(
            percent in 0.5..10.0f64,
            rate in 0.12..0.9f64,
            always in 0.0..0.002f64,
            chances in prop::collection::vec(0.0..1.0f64, 7),
        ) {
            let (mut duty, mut spent) = (Duty::new(percent, Spent::default()), Spent::default());
            let (mut elapsed_ns, mut windows) = (0, 0);
            while elapsed_ns < 3000 * TURN_NS {
                let open_ns = if duty.is_due() { duty.open(chances[windows % chances.len()]) } else { 0 };
                let (cost_ns, turn_ns) = ((open_ns as f64 * rate) as u64, open_ns.max(TURN_NS));
                spent.frequent_ns += cost_ns;
                spent.all_ns += cost_ns + (turn_ns as f64 * always) as u64;
                duty.pass(turn_ns, turn_ns, spent);
                duty.observe(cost_ns, open_ns);
                (elapsed_ns, windows) = (elapsed_ns + turn_ns, windows + usize::from(open_ns != 0));
            }
            let paid = 100.0 * spent.all_ns as f64 / elapsed_ns as f64;
            prop_assert!(paid < percent && paid > percent / 4.0, "{paid}");
            prop_assert!(windows > 30 && duty.excess_percent().is_none(), "{windows}");
        }
    }
}
