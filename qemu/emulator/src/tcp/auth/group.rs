// SPDX-License-Identifier: MIT OR Apache-2.0

//! Diffie-Hellman in the FFDHE groups of RFC 7919.

use crypto_bigint::modular::{BoxedMontyForm, BoxedMontyParams};
use crypto_bigint::{BoxedUint, Odd};

/// The identifier that stands for no Diffie-Hellman exchange.
pub(super) const NULL_GROUP: u8 = 0;

/// The length of a private exponent. RFC 7919 asks for 400 bits in the largest group.
pub(super) const EXPONENT_LEN: usize = 64;

const GENERATOR: u8 = 2;

/// In order of preference. ffdhe3072 is the cheapest that is as strong as SHA-256.
const GROUPS: [Group; 5] = [
    Group::new(2, 3072, 0x66c62e37),
    Group::new(3, 4096, 0x5e655f6a),
    Group::new(4, 6144, 0xd0e40e65),
    Group::new(5, 8192, 0xc5c6424c),
    Group::new(1, 2048, 0x61285c97),
];

/// Each prime is 64 ones, as many of these digits of *e* as fit, one word of its own, and 64 ones.
const DIGITS_OF_E: [u32; 251] = [
    0xadf85458, 0xa2bb4a9a, 0xafdc5620, 0x273d3cf1, 0xd8b9c583, 0xce2d3695, 0xa9e13641, 0x146433fb,
    0xcc939dce, 0x249b3ef9, 0x7d2fe363, 0x630c75d8, 0xf681b202, 0xaec4617a, 0xd3df1ed5, 0xd5fd6561,
    0x2433f51f, 0x5f066ed0, 0x85636555, 0x3ded1af3, 0xb557135e, 0x7f57c935, 0x984f0c70, 0xe0e68b77,
    0xe2a689da, 0xf3efe872, 0x1df158a1, 0x36ade735, 0x30acca4f, 0x483a797a, 0xbc0ab182, 0xb324fb61,
    0xd108a94b, 0xb2c8e3fb, 0xb96adab7, 0x60d7f468, 0x1d4f42a3, 0xde394df4, 0xae56ede7, 0x6372bb19,
    0x0b07a7c8, 0xee0a6d70, 0x9e02fce1, 0xcdf7e2ec, 0xc03404cd, 0x28342f61, 0x9172fe9c, 0xe98583ff,
    0x8e4f1232, 0xeef28183, 0xc3fe3b1b, 0x4c6fad73, 0x3bb5fcbc, 0x2ec22005, 0xc58ef183, 0x7d1683b2,
    0xc6f34a26, 0xc1b2effa, 0x886b4238, 0x611fcfdc, 0xde355b3b, 0x6519035b, 0xbc34f4de, 0xf99c0238,
    0x61b46fc9, 0xd6e6c907, 0x7ad91d26, 0x91f7f7ee, 0x598cb0fa, 0xc186d91c, 0xaefe1309, 0x85139270,
    0xb4130c93, 0xbc437944, 0xf4fd4452, 0xe2d74dd3, 0x64f2e21e, 0x71f54bff, 0x5cae82ab, 0x9c9df69e,
    0xe86d2bc5, 0x22363a0d, 0xabc52197, 0x9b0deada, 0x1dbf9a42, 0xd5c4484e, 0x0abcd06b, 0xfa53ddef,
    0x3c1b20ee, 0x3fd59d7c, 0x25e41d2b, 0x669e1ef1, 0x6e6f52c3, 0x164df4fb, 0x7930e9e4, 0xe58857b6,
    0xac7d5f42, 0xd69f6d18, 0x7763cf1d, 0x55034004, 0x87f55ba5, 0x7e31cc7a, 0x7135c886, 0xefb4318a,
    0xed6a1e01, 0x2d9e6832, 0xa907600a, 0x918130c4, 0x6dc778f9, 0x71ad0038, 0x092999a3, 0x33cb8b7a,
    0x1a1db93d, 0x7140003c, 0x2a4ecea9, 0xf98d0acc, 0x0a8291cd, 0xcec97dcf, 0x8ec9b55a, 0x7f88a46b,
    0x4db5a851, 0xf44182e1, 0xc68a007e, 0x5e0dd902, 0x0bfd64b6, 0x45036c7a, 0x4e677d2c, 0x38532a3a,
    0x23ba4442, 0xcaf53ea6, 0x3bb45432, 0x9b7624c8, 0x917bdd64, 0xb1c0fd4c, 0xb38e8c33, 0x4c701c3a,
    0xcdad0657, 0xfccfec71, 0x9b1f5c3e, 0x4e46041f, 0x388147fb, 0x4cfdb477, 0xa52471f7, 0xa9a96910,
    0xb855322e, 0xdb6340d8, 0xa00ef092, 0x350511e3, 0x0abec1ff, 0xf9e3a26e, 0x7fb29f8c, 0x183023c3,
    0x587e38da, 0x0077d9b4, 0x763e4e4b, 0x94b2bbc1, 0x94c6651e, 0x77caf992, 0xeeaac023, 0x2a281bf6,
    0xb3a739c1, 0x22611682, 0x0ae8db58, 0x47a67cbe, 0xf9c9091b, 0x462d538c, 0xd72b0374, 0x6ae77f5e,
    0x62292c31, 0x1562a846, 0x505dc82d, 0xb854338a, 0xe49f5235, 0xc95b9117, 0x8ccf2dd5, 0xcacef403,
    0xec9d1810, 0xc6272b04, 0x5b3b71f9, 0xdc6b80d6, 0x3fdd4a8e, 0x9adb1e69, 0x62a69526, 0xd43161c1,
    0xa41d570d, 0x7938dad4, 0xa40e329c, 0xcff46aaa, 0x36ad004c, 0xf600c838, 0x1e425a31, 0xd951ae64,
    0xfdb23fce, 0xc9509d43, 0x687feb69, 0xedd1cc5e, 0x0b8cc3bd, 0xf64b10ef, 0x86b63142, 0xa3ab8829,
    0x555b2f74, 0x7c932665, 0xcb2c0f1c, 0xc01bd702, 0x29388839, 0xd2af05e4, 0x54504ac7, 0x8b758282,
    0x2846c0ba, 0x35c35f5c, 0x59160cc0, 0x46fd8251, 0x541fc68c, 0x9c86b022, 0xbb709987, 0x6a460e74,
    0x51a8a931, 0x09703fee, 0x1c217e6c, 0x3826e52c, 0x51aa691e, 0x0e423cfc, 0x99e9e316, 0x50c1217b,
    0x624816cd, 0xad9a95f9, 0xd5b80194, 0x88d9c0a0, 0xa1fe3075, 0xa577e231, 0x83f81d4a, 0x3f2fa457,
    0x1efc8ce0, 0xba8a4fe8, 0xb6855dfe, 0x72b0a66e, 0xded2fbab, 0xfbe58a30, 0xfafabe1c, 0x5d71a87e,
    0x2f741ef8, 0xc1fe86fe, 0xa6bbfde5, 0x30677f0d, 0x97d11d49, 0xf7a8443d, 0x0822e506, 0xa9f4614e,
    0x011e2a94, 0x838ff88c, 0xd68c8bb7,
];

#[derive(Clone, Copy)]
pub(super) struct Group {
    pub(super) id: u8,
    bits: u32,
    own_word: u32,
}

impl Group {
    const fn new(id: u8, bits: u32, own_word: u32) -> Self {
        Self { id, bits, own_word }
    }

    /// The best of the groups with these identifiers.
    pub(super) fn choose(offered: &[u8]) -> Option<Self> {
        GROUPS.into_iter().find(|group| offered.contains(&group.id))
    }

    pub(super) fn public_value(self, exponent: &[u8]) -> Vec<u8> {
        self.power(&[GENERATOR], exponent)
    }

    /// `None` unless the peer's public value has the prime's length and is from 2 to p - 2. The
    /// prime is safe, so that excludes every small subgroup.
    pub(super) fn shared_secret(self, peer: &[u8], exponent: &[u8]) -> Option<Vec<u8>> {
        let mut minus_one = self.prime();
        *minus_one.last_mut()? -= 1;
        let mut one = vec![0; minus_one.len()];
        *one.last_mut()? = 1;
        // Big-endian numbers of one length compare as their bytes do.
        let valid = peer.len() == one.len() && *peer > *one && *peer < *minus_one;
        valid.then(|| self.power(peer, exponent))
    }

    fn prime(self) -> Vec<u8> {
        let ones = [u32::MAX; 2];
        let digits = &DIGITS_OF_E[..self.bits as usize / 32 - 5];
        let words = [&ones[..], digits, &[self.own_word], &ones].concat();
        words.into_iter().flat_map(u32::to_be_bytes).collect()
    }

    /// Numbers are big-endian, and the result has the prime's length. The time does not depend on
    /// the exponent's value.
    fn power(self, base: &[u8], exponent: &[u8]) -> Vec<u8> {
        let number = BoxedUint::from_be_slice_truncated;
        let prime = Odd::new(number(&self.prime(), self.bits)).expect("the primes end in ones");
        let modulus = BoxedMontyParams::new_vartime(prime);
        let base = BoxedMontyForm::new(number(base, self.bits), &modulus);
        let power = base.pow(&number(exponent, 8 * exponent.len() as u32));
        power.retrieve().to_be_bytes().into()
    }
}

#[cfg(test)]
mod tests {
    use super::{GROUPS, Group};
    use crate::tcp::auth::hash::Hash;

    #[test]
    fn the_primes_are_those_of_openssl() {
        // The start of the SHA-256 of each, from `openssl genpkey -genparam -algorithm DH`.
        let expected: [(u8, u64); 5] = [
            (1, 0x9cd3b7f336872f46),
            (2, 0x0eaf67db3a839156),
            (3, 0x4648414224ac881b),
            (4, 0x227ac9066b3ddd9e),
            (5, 0x770b14efaf6f0499),
        ];
        for (id, start) in expected {
            let digest = Hash::Sha256.digest(&Group::choose(&[id]).unwrap().prime());
            assert_eq!(digest[..8], start.to_be_bytes(), "group {id}");
        }
    }

    #[test]
    fn a_public_value_is_from_two_to_the_prime_less_two() {
        for group in GROUPS {
            let with_last = |mut number: Vec<u8>, last| {
                *number.last_mut().unwrap() = last;
                number
            };
            let small = |value| with_last(vec![0; group.bits as usize / 8], value);
            let below_prime = |by: u8| with_last(group.prime(), 0xff - by);
            let square = |peer: Vec<u8>| group.shared_secret(&peer, &[2]);
            for peer in [small(0), small(1), below_prime(1), below_prime(0), vec![2]] {
                assert_eq!(square(peer), None);
            }
            assert_eq!(square(small(2)), Some(small(4)));
            assert_eq!(square(below_prime(2)), Some(small(4)));
        }
    }
}
