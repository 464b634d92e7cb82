"""The Python CONTINUUM's adapters, under their own names. `storage` is now a `Continuum`.

None of these modules imports its framework until something in it is used.
"""

from .autogen import wrap_autogen_tool
from .crewai import install_crewai_hooks
from .generic import GenericAgentAdapter
from .langchain import LangChainAgentAdapter
from .langgraph import LangGraphAgentAdapter, make_continuum_checkpointer
from .openai import ContinuumContext, OpenAIAgentAdapter
from .pydantic_ai import wrap_pydantic_ai_hooks
from .runners import (
    AdapterResult,
    BrowserAdapter,
    ContainerAdapter,
    FilesystemSandboxAdapter,
    KubernetesAdapter,
    PythonInProcAdapter,
)

__all__ = [
    "AdapterResult",
    "BrowserAdapter",
    "ContainerAdapter",
    "ContinuumContext",
    "FilesystemSandboxAdapter",
    "GenericAgentAdapter",
    "KubernetesAdapter",
    "LangChainAgentAdapter",
    "LangGraphAgentAdapter",
    "OpenAIAgentAdapter",
    "PythonInProcAdapter",
    "install_crewai_hooks",
    "make_continuum_checkpointer",
    "wrap_autogen_tool",
    "wrap_pydantic_ai_hooks",
]
