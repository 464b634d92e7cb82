"""Starts localstripe or moto on a free loopback port, and prints the port. TLS uses server.pem."""

import logging
import os
import socket
import ssl
import sys

listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)

if sys.argv[1] == "localstripe":
    from aiohttp import web
    from localstripe import resources, server

    resources.Store.dump_to_disk = lambda _: None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("server.pem")
    web.run_app(server.app, sock=listener, ssl_context=context, print=None)
else:
    # Three calls make a user with a key. Every later one has its signature checked.
    os.environ["INITIAL_NO_AUTH_ACTION_COUNT"] = "3"
    from moto import server
    from moto.core.config import default_user_config
    from werkzeug.serving import make_server

    default_user_config["lambda"] = {"use_docker": False}
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    app = server.DomainDispatcherApplication(server.create_backend_app)
    pem = ("server.pem", "server.pem") if os.path.exists("server.pem") else None

    def logged(environ, start_response):
        with open("requests.log", "a") as log:
            print(environ["REQUEST_METHOD"], environ["HTTP_HOST"], environ["PATH_INFO"], file=log)
        return app(environ, start_response)

    fd = listener.fileno()
    make_server("127.0.0.1", 0, logged, threaded=True, ssl_context=pem, fd=fd).serve_forever()
