//! Damages a sample in the ways that break parsers: sizes and offsets at their extremes, moved pieces, early ends.

use gputrace_ebpf::unwind::mix;

const EXTREMES: [u64; 10] = [0, 1, 0x7f, 0x80, 0x7fff, 0x7fff_ffff, 1 << 31, u64::MAX >> 1, 1 << 63, u64::MAX];

pub struct Random(pub u64);

impl Random {
    fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        mix(self.0, 1)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.word() % bound as u64) as usize
    }
}

pub type Mutation = fn(&[u8], &mut Random) -> Vec<u8>;

pub fn bytes(sample: &[u8], random: &mut Random) -> Vec<u8> {
    let mut bytes = sample.to_vec();
    // Few changes get past a strict format, and many find what only a combination does.
    let most = 1 << random.below(6);
    for _ in 0..=random.below(most) {
        if bytes.is_empty() {
            break;
        }
        let width = 1 << random.below(4);
        let at = random.below(bytes.len()) / width * width;
        let old = gputrace_ebpf::record::read::<u64>(&bytes[at..]);
        let new = match random.below(64) {
            0 => {
                bytes.truncate(at);
                continue;
            }
            1..4 => {
                let from = random.below(bytes.len());
                let length = random.below(256).min(bytes.len() - from.max(at));
                bytes.copy_within(from..from + length, at);
                continue;
            }
            4..24 => EXTREMES[random.below(EXTREMES.len())],
            24..36 => old.wrapping_add(random.below(33) as u64).wrapping_sub(16),
            36..50 => old ^ 1 << random.below(8 * width),
            _ => random.word(),
        };
        bytes[at..].iter_mut().zip(new.to_le_bytes()).take(width).for_each(|(to, from)| *to = from);
    }
    bytes
}

/// Damages an image of memory as a race would: besides changing bytes, it puts words in the place of others, which makes
/// rings and pointers to the wrong type.
pub fn words(sample: &[u8], random: &mut Random) -> Vec<u8> {
    let mut image = bytes(sample, random);
    image.resize(sample.len(), 0);
    let words = sample.len() / 8;
    for _ in 0..(words >> (5 + random.below(10))) {
        let [from, to] = [(); 2].map(|()| 8 * random.below(words));
        image.copy_within(from..from + 8, to);
    }
    image
}

/// Mostly changes only the unsigned numbers of a MessagePack value, so that it still decodes.
pub fn message_pack(sample: &[u8], random: &mut Random) -> Vec<u8> {
    if random.below(4) == 0 {
        return bytes(sample, random);
    }
    let (mut changed, mut rest, rarity) = (Vec::new(), sample, 16 << random.below(6));
    while let [marker, after @ ..] = rest {
        let counted = |width: usize| width + after[..width].iter().fold(0, |sum, byte| sum << 8 | usize::from(*byte));
        let length = match marker {
            0xa0..=0xbf => usize::from(marker & 31),
            0xc4..=0xc6 => counted(1 << (marker - 0xc4)),
            0xd9..=0xdb => counted(1 << (marker - 0xd9)),
            0xcc..=0xd3 => 1 << (marker & 3),
            0xdc | 0xde => 2,
            0xca | 0xdd | 0xdf => 4,
            0xcb => 8,
            _ => 0,
        };
        let token;
        (token, rest) = rest.split_at(1 + length);
        if matches!(marker, ..0x80 | 0xcc..=0xcf) && random.below(rarity) == 0 {
            changed.push(0xcf);
            changed.extend(EXTREMES[random.below(EXTREMES.len())].to_be_bytes());
        } else {
            changed.extend(token);
        }
    }
    changed
}
