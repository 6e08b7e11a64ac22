//! The readers of files, over bytes in memory.

#[path = "../../src/source/files/avro.rs"]
pub mod avro;
#[path = "../../src/source/files/dates.rs"]
pub mod dates;
#[path = "../../src/source/files/header.rs"]
pub mod header;
#[path = "../../src/source/files/split.rs"]
pub mod split;

pub struct Stretch {
    pub layout: crate::decode::Layout,
    pub bytes: Vec<u8>,
    pub records: Vec<(std::ops::Range<usize>, i64)>,
}

pub trait FileReader {
    fn next_stretch(&mut self, bytes: usize, mark: &mut marks::Mark) -> anyhow::Result<Option<Stretch>>;
}

pub mod content {
    pub type Content = std::io::Cursor<Vec<u8>>;
}

pub mod listing {
    pub struct Listed(pub Vec<u8>);

    impl Listed {
        pub fn content(&self, start: u64) -> std::io::Result<super::content::Content> {
            Ok(std::io::Cursor::new(self.0[start as usize..].to_vec()))
        }
    }
}

pub mod marks {
    #[derive(Default)]
    pub struct Mark {
        pub bytes: u64,
        pub lines: i64,
    }

    impl Mark {
        pub fn advance(&mut self, read: &[u8], lines: i64) {
            (self.bytes, self.lines) = (self.bytes + read.len() as u64, self.lines + lines);
        }

        pub fn note_stored(&mut self, _: &super::content::Content) {}
    }
}
