use std::marker::PhantomData;
use std::ops::Add;

use serde::Serialize;

use crate::Channel;
use crate::write::{Value, Writes};

/// A graph's state. Each field is a channel. Declare one with [`state!`](crate::state!).
pub trait State: Clone + Default + Send + Sync + 'static {
    /// Its fields.
    fn channels() -> Vec<Channel<Self>>;
}

/// Declares a graph's state. A field may name its [`Reducer`](crate::Reducer) after `=>`.
///
/// Each field also becomes a function that makes an [`Update`] of it, and updates can be added:
///
/// ```
/// use semel_langgraph::{append, reduce, state};
///
/// state! {
///     pub struct Review {
///         draft: String,
///         notes: Vec<String> => append(),
///         score: u32 => reduce(|best, new| *best = u32::max(*best, new)),
///     }
/// }
///
/// let update = Review::draft("Hello".into()) + Review::score(3);
/// ```
#[macro_export]
macro_rules! state {
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident {
            $($(#[$field_attribute:meta])* $field_visibility:vis $field:ident: $type:ty $(=> $reducer:expr)?),* $(,)?
        }
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Default)]
        $visibility struct $name {
            $($(#[$field_attribute])* $field_visibility $field: $type),*
        }

        #[allow(dead_code)]
        impl $name {$(
            #[doc = concat!("An update of `", stringify!($field), "`.")]
            $field_visibility fn $field(value: $type) -> $crate::Update<Self> {
                $crate::Update::of(stringify!($field), value)
            }
        )*}

        impl $crate::State for $name {
            fn channels() -> ::std::vec::Vec<$crate::Channel<Self>> {
                ::std::vec![$($crate::Channel::new::<$type>(
                    stringify!($field),
                    |state: &Self| &state.$field,
                    |state: &mut Self| &mut state.$field,
                    $crate::state!(@reducer $($reducer)?),
                )),*]
            }
        }
    };
    (@reducer) => { $crate::last_value() };
    (@reducer $reducer:expr) => { $reducer };
}

/// What a node wants changed in the state `S`.
#[must_use]
pub struct Update<S>(pub(crate) Writes, PhantomData<fn(S)>);

impl<S> Update<S> {
    /// No change.
    pub fn none() -> Self {
        Self(Vec::new(), PhantomData)
    }

    /// A value for a channel, by name. The functions that [`state!`](crate::state!) writes check the
    /// name and the type.
    pub fn of(channel: &'static str, value: impl Serialize + Send + Sync + 'static) -> Self {
        Self(vec![(channel.into(), Value::new(value))], PhantomData)
    }
}

impl<S> Add for Update<S> {
    type Output = Self;

    fn add(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }
}
