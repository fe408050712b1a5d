from django.contrib.auth.views import LoginView, LogoutView
from django.urls import path
from shop import views

urlpatterns = [
    path("", views.orders, name="orders"),
    path("support/<int:pk>/", views.chat, name="chat"),
    path("support/<int:pk>/access/", views.chat_access, name="chat_access"),
    path("refunds/", views.refunds, name="refunds"),
    path("refunds/decide/", views.decide, name="decide"),
    path("login/", LoginView.as_view(), name="login"),
    path("logout/", LogoutView.as_view(), name="logout"),
]
