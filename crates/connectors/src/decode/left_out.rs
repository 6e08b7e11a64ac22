//! Stands in for the formats whose Cargo features are off. No schema can be made, so nothing else here can be reached.

#[cfg(not(feature = "avro"))]
pub mod avro {
    use crate::decode::{Damaged, Field, Found, Paths};

    pub enum AvroSchema {}

    pub type Plan<'a> = &'a AvroSchema;

    impl AvroSchema {
        pub fn parse(_: &str, _: &[String]) -> Result<Self, String> {
            Err(crate::left_out("avro"))
        }

        pub fn measure(&self, _: &[u8]) -> Option<usize> {
            match *self {}
        }

        pub fn add_paths(&self, _: &mut Paths) {}

        pub fn plan(&self, _: &Field) -> Plan<'_> {
            self
        }

        pub fn has(&self, _: usize) -> bool {
            match *self {}
        }

        pub fn read(&self, _: &[u8], _: &mut [Found<'_>]) -> Result<(), Damaged> {
            match *self {}
        }
    }
}

#[cfg(not(feature = "protobuf"))]
pub mod protobuf {
    use std::collections::HashMap;
    use std::path::Path;

    use crate::decode::{Damaged, Field, Found, Paths};

    #[derive(Clone)]
    pub enum Plan {}

    pub type FileDescriptor = Plan;
    pub type MessageDescriptor = Plan;

    pub fn compile(_: &str, _: HashMap<String, String>, _: Option<&Path>) -> Result<FileDescriptor, String> {
        Err(crate::left_out("protobuf"))
    }

    pub fn choose_message(file: &FileDescriptor, _: Option<&str>) -> Result<MessageDescriptor, String> {
        match *file {}
    }

    pub fn take_message(_: &mut &[u8], file: &FileDescriptor) -> Option<MessageDescriptor> {
        match *file {}
    }

    pub fn add_paths(_: &mut Paths, _: &[&str], _: &MessageDescriptor) {}

    impl Plan {
        pub fn new(message: &MessageDescriptor, _: &Field) -> Self {
            match *message {}
        }

        pub fn read(&self, _: &[u8], _: &mut [Found<'_>]) -> Result<(), Damaged> {
            match *self {}
        }
    }
}
