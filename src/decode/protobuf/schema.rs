//! Compiles `.proto` text.

use std::collections::HashMap;
use std::path::Path;

use prost_reflect::FileDescriptor;
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver, IncludeFileResolver};
use protox::{Compiler, Error};

/// Imports that a registry takes for granted, and so does not list among a schema's references.
const BUILT_IN: [(&str, &str); 3] = [
    ("google/type/date.proto", "package google.type; message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"),
    (
        "confluent/type/decimal.proto",
        "package confluent.type; message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    (
        "confluent/meta.proto",
        "package confluent; import 'google/protobuf/descriptor.proto'; \
         message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; } \
         extend google.protobuf.FileOptions { Meta file_meta = 1088; } \
         extend google.protobuf.MessageOptions { Meta message_meta = 1088; } \
         extend google.protobuf.FieldOptions { Meta field_meta = 1088; } \
         extend google.protobuf.EnumOptions { Meta enum_meta = 1088; } \
         extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }",
    ),
];

/// Name to text.
struct Texts(HashMap<String, String>);

impl FileResolver for Texts {
    fn open_file(&self, name: &str) -> Result<File, Error> {
        self.0.get(name).map_or_else(|| Err(Error::file_not_found(name)), |text| File::from_source(name, text))
    }
}

/// Imports are looked for among `named`, then in `folder` and each folder above it.
pub fn compile(text: &str, named: HashMap<String, String>, folder: Option<&Path>) -> Result<FileDescriptor, String> {
    const NAME: &str = "schema";
    let mut files = ChainFileResolver::new();
    files.add(Texts([(NAME.to_owned(), text.to_owned())].into()));
    files.add(Texts(named));
    folder
        .iter()
        .flat_map(|folder| folder.ancestors())
        .for_each(|above| files.add(IncludeFileResolver::new(above.to_owned())));
    files.add(GoogleFileResolver::new());
    files.add(Texts(BUILT_IN.map(|(name, text)| (name.to_owned(), format!("syntax = 'proto3'; {text}"))).into()));
    let mut compiler = Compiler::with_file_resolver(files);
    compiler.open_file(NAME).map_err(|error| format!("not a valid Protobuf schema: {error:?}"))?;
    Ok(compiler.descriptor_pool().get_file_by_name(NAME).expect("it was just compiled"))
}
