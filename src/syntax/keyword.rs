//! Keywords as enums, so that a misspelt or unhandled one does not compile.

use std::ffi::CStr;

pub trait Keyword: Copy {
    fn name(self) -> &'static str;

    #[inline(always)]
    fn matches(self, word: &[u8]) -> bool {
        self.name().as_bytes().eq_ignore_ascii_case(word)
    }

    /// Where `word` stands among the `allowed`.
    #[inline(always)]
    fn position(allowed: &[Self], word: &[u8]) -> Option<usize> {
        #[cold]
        fn in_any_case<K: Keyword>(allowed: &[K], word: &[u8]) -> Option<usize> {
            allowed.iter().position(|known| known.matches(word))
        }
        // Clients send the very spelling, and comparing that is a few instructions.
        let exact = allowed.iter().position(|known| known.name().as_bytes() == word);
        exact.or_else(|| in_any_case(allowed, word))
    }
}

pub(crate) const fn as_str(spelling: &'static CStr) -> &'static str {
    let Ok(text) = spelling.to_str() else { panic!("a keyword is ASCII") };
    text
}

/// Defines an enum of keywords. The parser and the command table both take their spelling from it.
macro_rules! keywords {
    ($(#[$doc:meta])* $vis:vis enum $name:ident { $($variant:ident = $spelling:literal),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $vis enum $name {
            $($variant),*
        }

        #[allow(dead_code)]
        impl $name {
            $vis const ALL: &[Self] = &[$(Self::$variant),*];

            $vis const fn spelling(self) -> &'static std::ffi::CStr {
                match self {
                    $(Self::$variant => $spelling),*
                }
            }
        }

        impl $crate::syntax::Keyword for $name {
            #[inline(always)]
            fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => const { $crate::syntax::as_str($spelling) }),*
                }
            }
        }
    };
}
pub(crate) use keywords;
