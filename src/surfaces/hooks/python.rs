//! Recognizes the hooks that the Python CONTINUUM installed, so that they are replaced or removed
//! like our own and do not run beside them.

/// If the words of a command are `PYTHON -m continuum.cli ARGUMENTS…`, returns the arguments.
pub fn cli_arguments(words: &[String]) -> Option<&[String]> {
    match words {
        [_interpreter, flag, module, arguments @ ..]
            if flag == "-m" && module == "continuum.cli" =>
        {
            Some(arguments)
        }
        _ => None,
    }
}
