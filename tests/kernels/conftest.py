from support.backends import on as on
