//! The table of functions and operators. They have DuckDB's names and results.

mod choice;
mod list;
mod number;
mod regexp;
mod signature;
mod strftime;
mod text;
mod time;
mod unit;

use itertools::Itertools;

pub use self::signature::Kernel;
use self::signature::Parameter::{Any, Bool, Date, Float, Int, List, Map, More, Number, Optional, Quoted, Text, Time};
use self::signature::{Function, bitwise, generic, simple};
pub use self::unit::Unit;
use super::Choice;
use super::typed::{Bound, Typed};
use crate::calendar::Calendar;
use crate::value::Type;

/// The operator that adds an interval.
pub const MOVE: &str = "+ interval";

/// Of entries with one name, the first that takes the arguments is used.
const FUNCTIONS: &[Function] = &[
    // Numbers
    generic("abs", &[Number], number::abs),
    generic("round", &[Number, Optional, Int], number::round),
    generic("floor", &[Number], number::floor),
    generic("ceil", &[Number], number::ceil),
    simple("sign", &[Float], Type::Int, |x| Ok(number::sign(x.float(0)))),
    simple("sqrt", &[Float], Type::Float, |x| number::finite(x.float(0).sqrt())),
    simple("ln", &[Float], Type::Float, |x| number::finite(x.float(0).ln())),
    simple("pow", &[Float, Float], Type::Float, |x| number::finite(x.float(0).powf(x.float(1)))),
    bitwise("&", &[Int, Int], |a, b| a & b),
    bitwise("|", &[Int, Int], |a, b| a | b),
    simple("<<", &[Int, Int], Type::Int, number::shift_left),
    bitwise(">>", &[Int, Int], |number, bits| if (0..64).contains(&bits) { number >> bits } else { 0 }),
    bitwise("bit_count", &[Int], |number, _| number.count_ones().into()),
    // Text
    generic("||", &[Any, Any], text::join),
    generic("concat", &[Any, More], text::concat),
    simple("lower", &[Text], Type::Text, |x| text::owned(x.text(0).to_lowercase())),
    simple("upper", &[Text], Type::Text, |x| text::owned(x.text(0).to_uppercase())),
    simple("trim", &[Text], Type::Text, |x| text::owned(x.text(0).trim_matches(' '))),
    simple("length", &[Text], Type::Int, text::length),
    simple("len", &[Text], Type::Int, text::length),
    simple("substr", &[Text, Int, Optional, Int], Type::Text, text::substr),
    simple("left", &[Text, Int], Type::Text, text::left),
    simple("right", &[Text, Int], Type::Text, text::right),
    simple("replace", &[Text, Text, Text], Type::Text, text::replace),
    simple("split_part", &[Text, Text, Int], Type::Text, text::split_part),
    simple("starts_with", &[Text, Text], Type::Bool, |x| text::truth(x.text(0).starts_with(x.text(1)))),
    simple("ends_with", &[Text, Text], Type::Bool, |x| text::truth(x.text(0).ends_with(x.text(1)))),
    simple("contains", &[Text, Text], Type::Bool, |x| text::truth(x.text(0).contains(x.text(1)))),
    generic("regexp_matches", &[Text, Quoted, Optional, Quoted], regexp::matches),
    generic("regexp_extract", &[Text, Quoted, Optional, Int, Quoted], regexp::extract),
    generic("regexp_extract", &[Text, Quoted, Quoted], regexp::extract),
    generic("regexp_replace", &[Text, Quoted, Text, Optional, Quoted], regexp::replace),
    simple("md5", &[Text], Type::Text, text::digest::<md5::Md5>),
    simple("sha256", &[Text], Type::Text, text::digest::<sha2::Sha256>),
    // Time
    generic("extract", &[Quoted, Time], time::extract),
    generic("date_trunc", &[Quoted, Time], time::date_trunc),
    generic("date_diff", &[Quoted, Time, Time], time::date_diff),
    generic("strftime", &[Time, Quoted], strftime::bind),
    simple("to_timestamp", &[Float], Type::Timestamp, time::to_timestamp),
    simple("epoch_ms", &[Int], Type::Timestamp, |x| time::timestamp(x.int(0).checked_mul(1000))),
    simple("epoch_ms", &[Time], Type::Int, time::epoch_ms),
    simple("+", &[Date, Int], Type::Date, |x| time::date(x.int(0).checked_add(x.int(1)))),
    simple("+", &[Int, Date], Type::Date, |x| time::date(x.int(0).checked_add(x.int(1)))),
    simple("-", &[Date, Int], Type::Date, |x| time::date(x.int(0).checked_sub(x.int(1)))),
    simple("-", &[Date, Date], Type::Int, |x| number::integer(x.int(0) - x.int(1))),
    generic(MOVE, &[Time, Int, Int, Int, Int], time::add_interval),
    // Lists and maps
    generic("[]", &[List, Int], list::element),
    generic("[]", &[Map, Text], list::entry),
    generic("[:]", &[List, Int, Int], list::slice),
    simple("length", &[List], Type::Int, |x| number::integer(x.list(0).len())),
    simple("len", &[List], Type::Int, |x| number::integer(x.list(0).len())),
    simple("len", &[Map], Type::Int, |x| number::integer(x.map(0).len())),
    generic("list_sum", &[List], list::sum),
    generic("list_min", &[List], |call| list::extreme(call, std::cmp::Ordering::Less)),
    generic("list_max", &[List], |call| list::extreme(call, std::cmp::Ordering::Greater)),
    generic("list_contains", &[List, Any], list::contains),
    // Choices
    generic("if", &[Bool, Any, Any], choice::branch),
    generic("coalesce", &[Any, More], |call| choice::among(call, Choice::Coalesce)),
    generic("nullif", &[Any, Any], |call| choice::among(call, Choice::NullIf)),
    generic("least", &[Any, More], |call| choice::among(call, Choice::Least)),
    generic("greatest", &[Any, More], |call| choice::among(call, Choice::Greatest)),
];

/// The error lists them all and suggests none: `log` looks like `ln`, and means something else.
pub fn require(name: &str) -> Result<(), String> {
    let names = FUNCTIONS.iter().map(|function| function.name).filter(|name| name.starts_with(char::is_alphabetic));
    if names.clone().any(|known| known == name) {
        return Ok(());
    }
    let names = names.chain(["cast", "try_cast"]).sorted().dedup().join(", ");
    Err(format!("unknown function {name}; the functions are {names}"))
}

/// A call of the function or operator of this name.
pub fn bind(name: &str, arguments: Vec<Typed>, calendar: Calendar) -> Bound {
    let forms = FUNCTIONS.iter().filter(|function| function.name == name);
    let Some(function) = forms.clone().find(|function| function.takes(&arguments)) else {
        let given = arguments.iter().map(|given| given.of.map_or("null".to_owned(), |of| of.to_string())).join(", ");
        return Err(format!("{name} takes {}, not ({given})", forms.map(Function::usage).join(" or ")));
    };
    function.bind(arguments, calendar).map_err(|why| format!("{name}: {why}"))
}
