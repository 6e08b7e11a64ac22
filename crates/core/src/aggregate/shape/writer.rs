//! Writes an accumulator row, in either of its forms.

use super::{push_words, put_word, span};
use crate::leb128::put_with;

/// Takes the states of a row in turn.
pub(crate) trait RowWriter {
    fn packed(&mut self, words: &[u64]);

    /// `add` appends the state's bytes, and returns its number.
    fn variable(&mut self, add: impl FnOnce(&mut Vec<u8>) -> i64);
}

/// As words, and the bytes that they point to.
impl RowWriter for (&mut Vec<u64>, &mut Vec<u8>) {
    #[inline(always)]
    fn packed(&mut self, words: &[u64]) {
        push_words(self.0, words);
    }

    #[inline(always)]
    fn variable(&mut self, add: impl FnOnce(&mut Vec<u8>) -> i64) {
        let start = self.1.len();
        self.0.extend([add(self.1) as u64, span(self.1, start)]);
    }
}

/// In its stored form. The states are settled.
impl RowWriter for Vec<u8> {
    #[inline(always)]
    fn packed(&mut self, words: &[u64]) {
        for word in words {
            put_word(self, *word);
        }
    }

    #[inline(always)]
    fn variable(&mut self, add: impl FnOnce(&mut Vec<u8>) -> i64) {
        // The number comes first, but is known last. It is mostly zero.
        let start = self.len();
        self.push(0);
        let number = put_with(self, add);
        if number != 0 {
            self.remove(start);
            let length = self.len() - start;
            put_word(self, number as u64);
            self[start..].rotate_left(length);
        }
    }
}
