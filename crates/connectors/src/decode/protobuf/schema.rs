//! Compiles `.proto` text.

use std::collections::HashMap;
use std::path::Path;

use prost_reflect::FileDescriptor;
use prost_reflect::prost_types::{DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, UninterpretedOption};
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver, IncludeFileResolver};
use protox::{Compiler, Error};

/// Name to text.
struct Texts(HashMap<String, String>);

impl FileResolver for Texts {
    fn open_file(&self, name: &str) -> Result<File, Error> {
        self.0.get(name).map_or_else(|| Err(Error::file_not_found(name)), |text| File::from_source(name, text))
    }
}

/// Reads files as a registry does, which is not quite as `protoc` does.
struct Lenient(ChainFileResolver);

impl FileResolver for Lenient {
    fn open_file(&self, name: &str) -> Result<File, Error> {
        let as_written = self.0.open_file(name)?;
        let mut file = as_written.file_descriptor_proto().clone();
        file.service.clear();
        file.options.iter_mut().for_each(|options| drop_custom(&mut options.uninterpreted_option));
        drop_custom_of_fields(&mut file.extension);
        adapt_scope(&mut file.message_type, &mut file.enum_type);
        if file == *as_written.file_descriptor_proto() {
            return Ok(as_written);
        }
        // It would now point errors at the wrong lines.
        file.source_code_info = None;
        Ok(File::from_file_descriptor_proto(file))
    }
}

/// A registry does not ask that a custom option be imported, and none changes how a record is read.
fn drop_custom(options: &mut Vec<UninterpretedOption>) {
    options.retain(|option| option.name.iter().all(|part| !part.is_extension));
}

fn drop_custom_of_fields(fields: &mut [FieldDescriptorProto]) {
    fields.iter_mut().flat_map(|field| &mut field.options).for_each(|all| drop_custom(&mut all.uninterpreted_option));
}

fn adapt_scope(messages: &mut [DescriptorProto], enums: &mut [EnumDescriptorProto]) {
    // A frame's message indexes count the messages in the text, so those generated for a `map<>` go last. An entry
    // that the text spells out does count, and its option is not interpreted yet.
    messages.sort_by_key(|message| message.options.as_ref().is_some_and(|options| options.map_entry()));
    for message in messages {
        let of_oneofs = message.oneof_decl.iter_mut().flat_map(|oneof| &mut oneof.options);
        of_oneofs.for_each(|all| drop_custom(&mut all.uninterpreted_option));
        message.options.iter_mut().for_each(|all| drop_custom(&mut all.uninterpreted_option));
        drop_custom_of_fields(&mut message.field);
        drop_custom_of_fields(&mut message.extension);
        adapt_scope(&mut message.nested_type, &mut message.enum_type);
    }
    for names in enums {
        let of_values = names.value.iter_mut().flat_map(|value| &mut value.options);
        of_values.for_each(|all| drop_custom(&mut all.uninterpreted_option));
        names.options.iter_mut().for_each(|all| drop_custom(&mut all.uninterpreted_option));
    }
}

/// Imports are looked for among `named`, then in `folder` and each folder above it.
pub fn compile(text: &str, named: HashMap<String, String>, folder: Option<&Path>) -> Result<FileDescriptor, String> {
    const NAME: &str = "schema";
    let mut files = ChainFileResolver::new();
    files.add(Texts([(NAME.to_owned(), text.to_owned())].into()));
    files.add(Texts(named));
    for above in folder.iter().flat_map(|folder| folder.ancestors()) {
        files.add(IncludeFileResolver::new(above.to_owned()));
    }
    files.add(GoogleFileResolver::new());
    files.add(Texts(super::built_in::files().collect()));
    let mut compiler = Compiler::with_file_resolver(Lenient(files));
    compiler.open_file(NAME).map_err(|error| format!("not a valid Protobuf schema: {error:?}"))?;
    Ok(compiler.descriptor_pool().get_file_by_name(NAME).expect("it was just compiled"))
}
