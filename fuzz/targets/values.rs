//! Numbers and times from text. What is read must survive being printed and stored.

#![no_main]

use dayroll_core::table::row;
use dayroll_core::value::{TimeFormat, Type, time_in_path, ungroup};
use dayroll_fuzz::calendar;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (text, pattern) = text.split_once('\n').unwrap_or((text, "epoch_millis"));
    let (calendar, iso) = (calendar(), TimeFormat::Iso);
    let decimal = Type::Decimal { precision: 38, scale: 9 };
    for format in [iso.clone(), TimeFormat::EpochDays].into_iter().chain(pattern.parse()) {
        for of in [Type::Bool, Type::Int, Type::Float, decimal, Type::Date, Type::Timestamp] {
            let Ok(value) = of.parse(text.into(), &format, &calendar) else { continue };
            assert_eq!(of.parse(value.to_text(of).unwrap().into(), &iso, &calendar).as_ref(), Ok(&value));
            assert_eq!(row::value(&row::encode(std::slice::from_ref(&value))), value);
        }
    }
    if let Some(time) = iso.usual_instant(text.as_bytes(), &calendar, &mut Default::default()) {
        assert_eq!(iso.instant(text, &calendar), Ok(time));
    }
    drop((decimal.parse_list(text, &calendar), time_in_path(text, &calendar), ungroup(text, '.'), ungroup(text, ',')));
});
