//! Functions that give one of their arguments.

use super::signature::Call;
use crate::expr::typed::{Bound, Typed, unify};
use crate::expr::{Choice, Node};

pub fn among(call: Call, choice: Choice) -> Bound {
    let (nodes, of) = unify(call.arguments, call.calendar)?;
    Ok(Typed { node: Node::Choose(choice, nodes), of })
}

pub fn branch(mut call: Call) -> Bound {
    let test = call.arguments.remove(0).node;
    let (mut results, of) = unify(call.arguments, call.calendar)?;
    Ok(Typed { node: Node::Case(vec![[test, results.remove(0)]], Box::new(results.remove(0))), of })
}
